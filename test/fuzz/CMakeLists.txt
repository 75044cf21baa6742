# Every configuration knows this program, so that test/lint sees it. Only test/fuzz/run builds it.
add_executable(twinpath_fuzz EXCLUDE_FROM_ALL
  main.cpp
  messages.cpp
  nbd.cpp
  rdma_cm.cpp
  scsi.cpp
  tampering.cpp
  text.cpp)
target_include_directories(twinpath_fuzz PRIVATE ${PROJECT_BINARY_DIR}/include/test)

if(NOT CMAKE_BUILD_TYPE STREQUAL "Fuzzing")
  target_link_libraries(twinpath_fuzz PRIVATE twinpath_lab twinpath_sim twinpath_options)
  return()
endif()

# Two large units of what the fuzzers reach compile in half the time that the libraries take.
function(add_to_fuzz_unit unit library wanted)
  get_target_property(folder ${library} SOURCE_DIR)
  get_target_property(sources ${library} SOURCES)
  list(FILTER sources INCLUDE REGEX "${wanted}")
  list(FILTER sources EXCLUDE REGEX "io/log|loop_thread|nbd/server|backing_file|file_store|image_claim|device_discards|cut_watch|hole_search")
  list(TRANSFORM sources PREPEND ${folder}/)
  target_sources(twinpath_fuzz PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${unit})
  target_include_directories(twinpath_fuzz PRIVATE
    $<TARGET_PROPERTY:${library},INCLUDE_DIRECTORIES>)
endfunction()

get_target_property(harness twinpath_fuzz SOURCES)
set_source_files_properties(${harness} PROPERTIES UNITY_GROUP rest)
set_target_properties(twinpath_fuzz PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(library transport hca_emu initiator mpio target)
  add_to_fuzz_unit(stack twinpath_${library} ".")
endforeach()
add_to_fuzz_unit(stack twinpath_export "exported_disk|nbd/|block/options|mount_table")
# The links share a namespace with the HCA, and some names in it.
add_to_fuzz_unit(rest twinpath_links "bundle|crc|ip_headers|fault|packet_queue|sim_link")
add_to_fuzz_unit(rest twinpath_options "arguments|configuration|option_table")
add_to_fuzz_unit(rest twinpath_common "config_file|parcel|text_file")
add_to_fuzz_unit(rest twinpath_host "settings|control_protocol|directories|socket_table|value_parsers")
add_to_fuzz_unit(rest twinpath_stack "specs|option_table|state_file|claimant")
add_to_fuzz_unit(rest twinpath_target_host "lun_files|lun_spec|memory_bequest")
add_to_fuzz_unit(rest twinpath_daemon "requests|export_spec")
add_to_fuzz_unit(rest twinpath_scenario ".")
add_to_fuzz_unit(rest twinpath_sim "world")
find_package(Boost 1.74 REQUIRED COMPONENTS program_options)
target_link_libraries(twinpath_fuzz PRIVATE
  PkgConfig::uring PkgConfig::isal fmt::fmt Boost::program_options)
target_link_options(twinpath_fuzz PRIVATE -fsanitize=fuzzer)
