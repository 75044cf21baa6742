// A library that is preloaded into fuse2fs. By itself fuse2fs reports success, and does nothing,
// for the fsync of a directory or of a file that is open for reading, so that a rename could be
// lost after its program had made it durable. This takes every fsync off the FUSE connection and
// writes out the whole file system. It relies on fuse2fs running on one thread.

#undef _FORTIFY_SOURCE  // which would define read() inline

#include <dlfcn.h>
#include <linux/fuse.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "tools/export/fuse2fs/guard_name.hpp"

namespace {

constexpr unsigned kMiscMajor = 10;
constexpr unsigned kFuseMinor = 229;

// libext2fs's handle, and its function that also syncs the disk.
void* file_system = nullptr;
long (*flush_file_system)(void*) = nullptr;
int connection = -1;

bool is_connection(int fd) {
    struct stat status{};
    if (connection < 0 && flush_file_system != nullptr && fstat(fd, &status) == 0 &&
        S_ISCHR(status.st_mode) && status.st_rdev == makedev(kMiscMajor, kFuseMinor)) {
        connection = fd;
        prctl(PR_SET_NAME, twinpath::exports::kGuardedFuse2fsName);
    }
    return fd == connection;
}

bool answer_if_fsync(const void* message) {
    fuse_in_header request{};
    std::memcpy(&request, message, sizeof(request));
    if (request.opcode != FUSE_FSYNC && request.opcode != FUSE_FSYNCDIR) {
        return false;
    }
    const bool is_durable = file_system == nullptr || flush_file_system(file_system) == 0;
    const fuse_out_header answer{
        .len = sizeof(answer), .error = is_durable ? 0 : -EIO, .unique = request.unique};
    [[maybe_unused]] const ssize_t unless_withdrawn = write(connection, &answer, sizeof(answer));
    return true;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] long ext2fs_open2(const char* name, const char* options,
                                                            int flags, int superblock,
                                                            unsigned block_size, void* manager,
                                                            void** opened) {
    constexpr int kForWriting = 1;
    const auto open = reinterpret_cast<decltype(&ext2fs_open2)>(dlsym(RTLD_NEXT, "ext2fs_open2"));
    const long error = open(name, options, flags, superblock, block_size, manager, opened);
    if (error == 0) {
        file_system = (flags & kForWriting) != 0 ? *opened : nullptr;
        flush_file_system =
            reinterpret_cast<decltype(flush_file_system)>(dlsym(RTLD_NEXT, "ext2fs_flush"));
    }
    return error;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] ssize_t read(int fd, void* buffer, size_t size) {
    const bool is_request = is_connection(fd);
    ssize_t received = 0;
    do {
        received = syscall(SYS_read, fd, buffer, size);
    } while (is_request && received > 0 && answer_if_fsync(buffer));
    return received;
}
