find_package(GTest REQUIRED)
include(GoogleTest)
# Libraries and programs share a precompiled header, so they must be compiled alike.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)

twinpath_library(twinpath_test_support FOLDER test
  SOURCES support/network.cpp support/pattern.cpp
  USES twinpath_transport GTest::gmock)
target_precompile_headers(twinpath_test_support PRIVATE <gmock/gmock.h> <gtest/gtest.h>)

# Builds every test program. test/run reads their paths from test/programs in the build directory.
add_custom_target(test_programs)
file(GENERATE OUTPUT programs
  CONTENT "$<JOIN:$<GENEX_EVAL:$<TARGET_PROPERTY:test_programs,PROGRAMS>>,\n>\n")

function(twinpath_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_USES} twinpath_test_support GTest::gmock_main)
  # Compiling takes far longer than running, and the code under test is optimised either way.
  target_compile_options(${name} PRIVATE -O0)
  target_precompile_headers(${name} REUSE_FROM twinpath_test_support)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120 LABELS unit)
  add_dependencies(test_programs ${name})
  set_property(TARGET test_programs APPEND PROPERTY PROGRAMS $<TARGET_FILE:${name}>)
endfunction()
target_compile_options(twinpath_test_support PRIVATE -O0)

twinpath_library(twinpath_test_stack FOLDER test
  SOURCES support/stack.cpp support/workload.cpp
  USES twinpath_test_support twinpath_sim)
target_compile_options(twinpath_test_stack PRIVATE -O0)
target_precompile_headers(twinpath_test_stack REUSE_FROM twinpath_test_support)

add_executable(without-io-uring support/without_io_uring.cpp)

add_subdirectory(transport)
add_subdirectory(initiator)
add_subdirectory(mpio)
add_subdirectory(hca_emu)
add_subdirectory(hca_emu/link)
add_subdirectory(tools/common)
add_subdirectory(tools/export)
add_subdirectory(tools/options)
add_subdirectory(tools/preload)
add_subdirectory(tools/stack)
add_subdirectory(verbs)
add_subdirectory(tools/lab/verbs)
add_subdirectory(tools/target)
add_subdirectory(tools/monitor)
add_subdirectory(tools/lab)
add_subdirectory(tools/lab/sim)
add_subdirectory(fuzz)
add_subdirectory(package)
