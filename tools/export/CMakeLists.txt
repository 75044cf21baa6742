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
    fuse2fs/fuse2fs_process.cpp
    fuse2fs/guard_image.cpp
    fuse2fs/user_mount.cpp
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
  PRIVATELY_USES PkgConfig::fuse3 PkgConfig::blkid PkgConfig::mount PkgConfig::uring)
target_compile_definitions(twinpath_export PRIVATE FUSE_USE_VERSION=35)

# It runs inside fuse2fs, which has libext2fs already, and no sanitizer's runtime.
pkg_check_modules(ext2fs REQUIRED ext2fs)
add_library(twinpath_fuse2fs_guard MODULE fuse2fs/guard.cpp)
expose_folder(tools/export export_headers)
target_include_directories(twinpath_fuse2fs_guard PRIVATE ${export_headers})
target_compile_options(twinpath_fuse2fs_guard PRIVATE -fno-sanitize=all -fno-exceptions)
target_link_options(twinpath_fuse2fs_guard PRIVATE -fno-sanitize=all -s LINKER:--as-needed)
set(fuse2fs_guard ${CMAKE_CURRENT_BINARY_DIR}/libtwinpath_fuse2fs_guard.so)
set_target_properties(twinpath_fuse2fs_guard PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}> UNITY_BUILD OFF)
set_source_files_properties(fuse2fs/guard_image.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_DEFINITIONS TWINPATH_FUSE2FS_GUARD="${fuse2fs_guard}" OBJECT_DEPENDS ${fuse2fs_guard})
add_dependencies(twinpath_export twinpath_fuse2fs_guard)
