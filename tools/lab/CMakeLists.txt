# The shipped scenarios are compiled in, so that an installed program needs no other file.
file(GLOB scenario_files CONFIGURE_DEPENDS scenarios/*.scenario)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scenario_files})
set(shipped_scenarios "")
foreach(scenario_file ${scenario_files})
  cmake_path(GET scenario_file STEM scenario_name)
  file(READ ${scenario_file} scenario_text)
  string(APPEND shipped_scenarios "{\"${scenario_name}\", R\"file(${scenario_text})file\"},\n")
endforeach()
file(CONFIGURE OUTPUT shipped_scenarios.inc CONTENT "@shipped_scenarios@" @ONLY)

twinpath_library(twinpath_scenario FOLDER tools/lab
  SOURCES fault.cpp rig.cpp scenario.cpp scenario_files.cpp
  USES twinpath_common twinpath_links twinpath_target)
target_include_directories(twinpath_scenario PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

pkg_check_modules(nbd REQUIRED IMPORTED_TARGET GLOBAL libnbd)

twinpath_library(twinpath_lab FOLDER tools/lab
  SOURCES
    check/checker.cpp
    check/device_medium.cpp
    check/extent.cpp
    check/nbd_medium.cpp
    check/stamp.cpp
    check/verdict.cpp
    experiment.cpp
    injector.cpp
    judgement.cpp
    observation.cpp
    player.cpp
    private_target.cpp
    recorder.cpp
    report/chart.cpp
    report/html.cpp
    report/json.cpp
    report/junit.cpp
    report/report.cpp
    report/summary.cpp
    state_witness.cpp
    strike_watch.cpp
    target_client.cpp
  USES twinpath_scenario twinpath_stack twinpath_target_host
  PRIVATELY_USES PkgConfig::nbd nlohmann_json::nlohmann_json)

add_subdirectory(sim)
add_subdirectory(verbs)
