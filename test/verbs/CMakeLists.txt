twinpath_library(twinpath_verbs_fixture FOLDER test
  SOURCES fixture.cpp
  USES twinpath_test_support
  PRIVATELY_USES twinpath_hca_emu twinpath_ibverbs)
target_compile_options(twinpath_verbs_fixture PRIVATE -O0)
target_precompile_headers(twinpath_verbs_fixture REUSE_FROM twinpath_test_support)

twinpath_test(verbs_conformance_test
  SOURCES connection_test.cpp object_test.cpp work_test.cpp
  USES twinpath_verbs_fixture)

twinpath_test(ibverbs_provider_test
  SOURCES locked_memory_test.cpp partition_test.cpp staging_test.cpp
  USES twinpath_verbs_fixture ${CMAKE_DL_LIBS})

include(manual_example.cmake)
