pkg_check_modules(fuse3 REQUIRED IMPORTED_TARGET GLOBAL fuse3>=3.10)
pkg_check_modules(blkid REQUIRED IMPORTED_TARGET GLOBAL blkid)
pkg_check_modules(mount REQUIRED IMPORTED_TARGET GLOBAL mount)

twinpath_library(twinpath_export FOLDER tools/export
  SOURCES
    block/block_server.cpp
    block/device_record.cpp
    block/helper_process.cpp
    block/helpers.cpp
    block/kernel_disk.cpp
    block/loss_account.cpp
    block/mount_table.cpp
    block/options.cpp
    exported_disk.cpp
    fuse/fuse_file.cpp
    helper/checks.cpp
    helper/data_search.cpp
    helper/device_link.cpp
    helper/device_mount.cpp
    helper/file_system.cpp
    helper/footprint.cpp
    helper/fuse_mount.cpp
    helper/held_device.cpp
    helper/held_mount.cpp
    helper/jobs.cpp
    helper/loop_device.cpp
    helper/mount_options.cpp
    helper/ublk_device.cpp
    helper/udev.cpp
    keeper/claim.cpp
    keeper/keeper.cpp
    keeper/keeper_link.cpp
    keeper/shared_memories.cpp
    nbd/backlog.cpp
    nbd/connection.cpp
    nbd/handshake.cpp
    nbd/options.cpp
    nbd/payload_arena.cpp
    nbd/payload_memory.cpp
    nbd/reply.cpp
    nbd/server.cpp
    ublk/control.cpp
    ublk/ublk_queue.cpp
  USES twinpath_common twinpath_mpio
  PRIVATELY_USES PkgConfig::fuse3 PkgConfig::blkid PkgConfig::mount)
target_compile_definitions(twinpath_export PRIVATE FUSE_USE_VERSION=35)
