// A library that is preloaded into fuse2fs. It takes off the FUSE connection, and answers itself,
// the requests with which fuse2fs would lose data. It relies on fuse2fs running on one thread.

#undef _FORTIFY_SOURCE  // which would define read() inline

#include <dlfcn.h>
#include <ext2fs/ext2fs.h>
#include <linux/falloc.h>
#include <linux/fuse.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <optional>
#include <string_view>

#include "tools/export/fuse2fs/guard_name.hpp"

namespace {

constexpr unsigned kMiscMajor = 10;
constexpr unsigned kFuseMinor = 229;

ext2_filsys file_system = nullptr;
int connection = -1;

bool is_connection(int fd) {
    struct stat status{};
    if (connection < 0 && file_system != nullptr && fstat(fd, &status) == 0 &&
        S_ISCHR(status.st_mode) && status.st_rdev == makedev(kMiscMajor, kFuseMinor)) {
        connection = fd;
        prctl(PR_SET_NAME, twinpath::exports::kGuardedFuse2fsName);
    }
    return fd == connection;
}

template <typename Field>
Field field_at(const char* bytes) {
    Field field{};
    std::memcpy(&field, bytes, sizeof(field));
    return field;
}

// It also syncs the disk.
int flush_file_system() {
    const auto flush = reinterpret_cast<decltype(&ext2fs_flush)>(dlsym(RTLD_NEXT, "ext2fs_flush"));
    return (file_system->flags & EXT2_FLAG_RW) == 0 || flush(file_system) == 0 ? 0 : EIO;
}

// An errno or 0. Empty for a request that is left to fuse2fs.
std::optional<int> own_answer_to(uint32_t opcode, const char* arguments) {
    const auto refuse_if = [](bool is_harmful, int error) {
        return is_harmful ? std::optional(error) : std::nullopt;
    };
    switch (opcode) {
        case FUSE_FSYNC:  // it does nothing for a directory, or a file that is open for reading
        case FUSE_FSYNCDIR:
            return flush_file_system();
        case FUSE_LOOKUP:  // which precedes each new name. A long one would damage its directory
            return refuse_if(std::strlen(arguments) > EXT2_NAME_LEN, ENAMETOOLONG);
        case FUSE_FALLOCATE:  // it zeroes beyond the end of a short hole
            return refuse_if(
                (field_at<fuse_fallocate_in>(arguments).mode & ~FALLOC_FL_KEEP_SIZE) != 0,
                EOPNOTSUPP);
        case FUSE_SETXATTR:  // it stores an ACL and leaves the mode, so `cp -p` would lose that
            return refuse_if(std::string_view(arguments + FUSE_COMPAT_SETXATTR_IN_SIZE)
                                 .starts_with("system.posix_acl_"),
                             EOPNOTSUPP);
        default:
            return std::nullopt;
    }
}

bool try_to_answer(const char* message) {
    const auto request = field_at<fuse_in_header>(message);
    const std::optional<int> error = own_answer_to(request.opcode, message + sizeof(request));
    if (error) {
        const fuse_out_header answer{
            .len = sizeof(answer), .error = -*error, .unique = request.unique};
        [[maybe_unused]] const ssize_t unless_withdrawn =
            write(connection, &answer, sizeof(answer));
    }
    return error.has_value();
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] errcode_t ext2fs_open2(
    const char* name, const char* options, int flags, int superblock, unsigned block_size,
    io_manager manager, ext2_filsys* opened) {
    const auto open = reinterpret_cast<decltype(&ext2fs_open2)>(dlsym(RTLD_NEXT, "ext2fs_open2"));
    const errcode_t error = open(name, options, flags, superblock, block_size, manager, opened);
    if (error == 0) {
        file_system = *opened;
        file_system->umask = 0;  // the kernel has applied the caller's
    }
    return error;
}

extern "C" [[gnu::visibility("default")]] ssize_t read(int fd, void* buffer, size_t size) {
    const bool is_request = is_connection(fd);
    ssize_t received = 0;
    do {
        received = syscall(SYS_read, fd, buffer, size);
    } while (is_request && received > 0 && try_to_answer(static_cast<const char*>(buffer)));
    return received;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
