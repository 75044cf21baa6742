# `cpack -G DEB` makes twinpath and libtwinpath-dev.
set(CPACK_PACKAGE_CONTACT "Twinpath maintainers <maintainers@twinpath.invalid>"
    CACHE STRING "The maintainer that the packages name")
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "userspace SRP initiator and target with multipath")
set(mode_755 OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS ${mode_755})
set(description
"Twinpath attaches a remote SCSI disk over the SCSI RDMA Protocol through
several paths, and keeps it working when one dies. It speaks RoCEv2 from UDP
sockets, so it needs no RDMA hardware.")

set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME twinpath)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION "${description}")
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS "e2fsprogs, fuse2fs, fuse3, kmod")
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SUGGESTS "bash-completion, fio, ibverbs-providers, perftest, rdmacm-utils, xfsprogs")
foreach(script postinst postrm)
  configure_file(${script} ${script} COPYONLY FILE_PERMISSIONS ${mode_755})
  list(APPEND CPACK_DEBIAN_PROGRAM_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_BINARY_DIR}/${script})
endforeach()

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libtwinpath-dev)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION
    "${description}\n\nThis package has the C++ headers, static libraries and CMake files.")
string(JOIN ", " CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS
  libboost-dev libfmt-dev libibverbs-dev libisal-dev librdmacm-dev libspdlog-dev liburing-dev
  nlohmann-json3-dev "pkgconf | pkg-config")

# Debian wants a changelog and a copyright file in each package. `cmake --install` leaves them out.
string(TIMESTAMP date "%a, %d %b %Y %H:%M:%S +0000" UTC)
set(changelog ${CMAKE_CURRENT_BINARY_DIR}/changelog)
file(WRITE ${changelog} "twinpath (${PROJECT_VERSION}) unstable; urgency=medium

  * Built from the source tree, whose git log lists the changes.

 -- ${CPACK_PACKAGE_CONTACT}  ${date}\n")
configure_file(debian_documents.cmake.in debian_documents.cmake @ONLY)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_BINARY_DIR}/debian_documents.cmake)

include(CPack)
