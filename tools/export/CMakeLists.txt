pkg_check_modules(fuse3 REQUIRED IMPORTED_TARGET GLOBAL fuse3>=3.10)
pkg_check_modules(blkid REQUIRED IMPORTED_TARGET GLOBAL blkid)

twinpath_library(twinpath_export FOLDER tools
  SOURCES
    block/attachment.cpp
    block/file_system.cpp
    block/fuse_file.cpp
    block/helper_process.cpp
    block/kernel_disk.cpp
    block/loop_device.cpp
    block/mount_table.cpp
    block/options.cpp
    exported_disk.cpp
    nbd/connection.cpp
    nbd/handshake.cpp
    nbd/options.cpp
    nbd/payload_arena.cpp
    nbd/server.cpp
  USES twinpath_common twinpath_mpio
  PRIVATELY_USES PkgConfig::fuse3 PkgConfig::blkid)
target_compile_definitions(twinpath_export PRIVATE FUSE_USE_VERSION=35)
