# Defines twinpath::disk and twinpath::verbs. They are static, so their users link these too.
include(CMakeFindDependencyMacro)
find_dependency(Boost 1.74)
find_dependency(fmt)
find_dependency(nlohmann_json 3.11)
find_dependency(PkgConfig)
find_dependency(spdlog)
find_dependency(Threads)
pkg_check_modules(isal QUIET IMPORTED_TARGET libisal)
pkg_check_modules(rdma QUIET IMPORTED_TARGET libibverbs librdmacm)
pkg_check_modules(uring QUIET IMPORTED_TARGET liburing>=2.3)

if(NOT (isal_FOUND AND rdma_FOUND AND uring_FOUND))
  set(twinpath_FOUND FALSE)
  set(twinpath_NOT_FOUND_MESSAGE
      "Install the development files of ISA-L, libibverbs, librdmacm and liburing.")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/twinpath-targets.cmake")
