expose_folder(tools/cli own_headers)
add_executable(twinpath
  attach_command.cpp
  attachment.cpp
  attachment_options.cpp
  check_command.cpp
  configurable.cpp
  control_commands.cpp
  discover_command.cpp
  doctor_command.cpp
  exec_command.cpp
  export_command.cpp
  hca_command.cpp
  lab_command.cpp
  main.cpp
  monitor_commands.cpp
  report_guard.cpp
  restart_command.cpp
  sim_command.cpp
  subnet_check.cpp
  target_command.cpp)
target_include_directories(twinpath PRIVATE ${own_headers})
target_compile_definitions(twinpath PRIVATE TWINPATH_VERSION="${PROJECT_VERSION}")
target_link_libraries(twinpath PRIVATE
  twinpath_daemon twinpath_target_host twinpath_lab twinpath_monitor twinpath_sim twinpath_verbs_tools
  twinpath_exec twinpath_options nlohmann_json::nlohmann_json)
set_target_properties(twinpath PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# `twinpath exec` finds its library from where it is itself, so an installed tree can be moved.
include(GNUInstallDirs)
file(RELATIVE_PATH preload_directory ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/twinpath)
target_compile_definitions(twinpath PRIVATE TWINPATH_PRELOAD_DIRECTORY="${preload_directory}")
if(TARGET twinpath-preload)
  add_dependencies(twinpath twinpath-preload)
endif()
