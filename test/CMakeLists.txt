find_package(GTest REQUIRED)
include(GoogleTest)

twinpath_library(twinpath_test_support FOLDER test
  SOURCES support/pattern.cpp
  USES twinpath_transport GTest::gmock)
target_precompile_headers(twinpath_test_support PRIVATE <gmock/gmock.h> <gtest/gtest.h>)

function(twinpath_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_USES} twinpath_test_support GTest::gmock_main)
  # Compiling takes far longer than running, and the code under test is optimised either way.
  target_compile_options(${name} PRIVATE -O0)
  target_precompile_headers(${name} REUSE_FROM twinpath_test_support)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120 LABELS unit)
endfunction()
target_compile_options(twinpath_test_support PRIVATE -O0)

twinpath_library(twinpath_test_stack FOLDER test
  SOURCES support/stack.cpp support/workload.cpp
  USES twinpath_test_support twinpath_mpio twinpath_target twinpath_hca_emu)
target_compile_options(twinpath_test_stack PRIVATE -O0)
target_precompile_headers(twinpath_test_stack REUSE_FROM twinpath_test_support)

add_subdirectory(transport)
add_subdirectory(mpio)
add_subdirectory(hca_emu)
add_subdirectory(hca_emu/link)
add_subdirectory(tools/common)
add_subdirectory(tools/export)
add_subdirectory(verbs)
add_subdirectory(tools/verbs)
add_subdirectory(tools/target)
