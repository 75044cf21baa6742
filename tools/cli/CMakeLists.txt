find_package(Boost 1.74 REQUIRED COMPONENTS program_options)

add_executable(twinpath
  arguments.cpp
  attach_command.cpp
  attachment.cpp
  check_command.cpp
  control_commands.cpp
  discover_command.cpp
  foreground.cpp
  hca_command.cpp
  initiator_options.cpp
  lab_command.cpp
  main.cpp
  sim_command.cpp
  status_text.cpp
  target_command.cpp)
target_compile_definitions(twinpath PRIVATE TWINPATH_VERSION="${PROJECT_VERSION}")
target_link_libraries(twinpath PRIVATE
  twinpath_host twinpath_lab twinpath_monitor twinpath_sim twinpath_verbs_tools
  Boost::program_options nlohmann_json::nlohmann_json)
set_target_properties(twinpath PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
