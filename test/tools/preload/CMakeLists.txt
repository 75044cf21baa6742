# An ordinary program of libibverbs and librdmacm. test/system runs it under `twinpath exec`.
pkg_check_modules(rdma_core REQUIRED IMPORTED_TARGET libibverbs librdmacm)
add_executable(preload_test cm_test.cpp fixture.cpp process_test.cpp verbs_test.cpp)
target_link_libraries(preload_test PRIVATE PkgConfig::rdma_core twinpath_test_support GTest::gmock_main)
target_compile_options(preload_test PRIVATE -O0)
target_precompile_headers(preload_test REUSE_FROM twinpath_test_support)
