pkg_check_modules(fuse3 REQUIRED IMPORTED_TARGET GLOBAL fuse3>=3.10)
pkg_check_modules(blkid REQUIRED IMPORTED_TARGET GLOBAL blkid)

twinpath_library(twinpath_export FOLDER tools/export
  SOURCES
    block/attachment.cpp
    block/block_server.cpp
    block/data_search.cpp
    block/device_link.cpp
    block/file_system.cpp
    block/footprint.cpp
    block/held_device.cpp
    block/held_mount.cpp
    block/helper_process.cpp
    block/keeper.cpp
    block/kernel_disk.cpp
    block/mount_table.cpp
    block/options.cpp
    exported_disk.cpp
    fuse/fuse_file.cpp
    fuse/loop_device.cpp
    nbd/backlog.cpp
    nbd/connection.cpp
    nbd/handshake.cpp
    nbd/options.cpp
    nbd/payload_arena.cpp
    nbd/payload_memory.cpp
    nbd/reply.cpp
    nbd/server.cpp
    ublk/control.cpp
    ublk/ublk_device.cpp
    ublk/ublk_queue.cpp
  USES twinpath_common twinpath_mpio
  PRIVATELY_USES PkgConfig::fuse3 PkgConfig::blkid)
target_compile_definitions(twinpath_export PRIVATE FUSE_USE_VERSION=35)
