#include "tools/target/store/image_claim.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include <csignal>
#include <filesystem>

#include "tools/target/file_store.hpp"
#include "transport/io/files.hpp"
#include "transport/io/text.hpp"

namespace twinpath::target {
namespace {

namespace fs = std::filesystem;

// The kernel closes the files of a killed process's io_uring a moment after the process has gone.
constexpr Duration kClaimPatience = 500ms;
constexpr useconds_t kClaimRetryMicroseconds = 10'000;

// QEMU takes a shared lock on byte 100 + N for each permission N that it uses, and on byte 200 + N
// for each that it denies to others.
enum class Permission : off_t { read = 0, write = 1, resize = 3 };
constexpr off_t kUsed = 100;
constexpr off_t kDenied = 200;

Error used_by(const ImageToClaim& image, std::string_view user) {
    return {Errc::in_use,
            fmt::format("{} is in use by {}; stop that first", quoted_text(image.path), user)};
}

// As much as can be read: processes and devices come and go meanwhile.
std::vector<fs::path> entries_of(const fs::path& directory) {
    std::vector<fs::path> entries;
    std::error_code error;
    for (fs::directory_iterator entry(directory, error);
         !error && entry != fs::directory_iterator(); entry.increment(error)) {
        entries.push_back(entry->path());
    }
    return entries;
}

// These compare names, because a look at another's file can hang with its file system.
std::optional<std::string> find_loop_device(const fs::path& real_path, bool readers_too,
                                            const fs::path& except = {}) {
    for (const fs::path& device : entries_of("/sys/block")) {
        if (device.filename() != except &&
            read_first_line(device / "loop/backing_file") == real_path &&
            (readers_too || read_first_line(device / "ro") != "1")) {
            return "the loop device /dev/" + device.filename().string();
        }
    }
    return std::nullopt;
}

std::optional<std::string> find_writing_process(const fs::path& real_path) {
    for (const fs::path& process : entries_of("/proc")) {
        if (std::isdigit(process.filename().c_str()[0]) == 0) {
            continue;
        }
        for (const fs::path& descriptor : entries_of(process / "fd")) {
            std::error_code ignored;
            struct stat link{};
            // The link's own mode shows how the file was opened.
            if (fs::read_symlink(descriptor, ignored) == real_path &&
                lstat(descriptor.c_str(), &link) == 0 && (link.st_mode & S_IWUSR) != 0) {
                return fmt::format("process {} ({}), which has it open for writing",
                                   process.filename().string(),
                                   printable(read_first_line(process / "comm")));
            }
        }
    }
    return std::nullopt;
}

// The kernel grants a read lease only if nothing at all has the file open for writing, in any
// namespace. Empty if it will not say, as to those who do not own the file.
std::optional<bool> has_writer(int reader) {
    struct statfs system{};
    fstatfs(reader, &system);
    const auto type = static_cast<uint32_t>(system.f_type);
    if (type == NFS_SUPER_MAGIC || type == CIFS_SUPER_MAGIC || type == SMB2_SUPER_MAGIC) {
        return std::nullopt;  // these refuse leases for reasons of their own
    }
    // If the lease is broken in its moment of life, the usual SIGIO would end the process.
    fcntl(reader, F_SETSIG, SIGURG);
    if (fcntl(reader, F_SETLEASE, F_RDLCK) == 0) {
        fcntl(reader, F_SETLEASE, F_UNLCK);
        return false;
    }
    return errno == EAGAIN ? std::optional(true) : std::nullopt;
}

Result<void> check_for_other_users(const ImageToClaim& image) {
    if (names_a_descriptor(image.path)) {
        return {};
    }
    std::error_code ignored;
    const fs::path real_path =
        fs::read_symlink(fmt::format("/proc/self/fd/{}", image.reader.get()), ignored);
    if (const auto device = find_loop_device(real_path, !image.read_only);
        device && !real_path.empty()) {
        return used_by(image, *device);
    }
    const std::optional<bool> is_written = has_writer(image.reader.get());
    if (is_written == false || real_path.empty()) {
        return {};
    }
    if (const auto process = find_writing_process(real_path)) {
        return used_by(image, *process);
    }
    if (is_written) {
        return used_by(image, "swap, or something else that has it open for writing");
    }
    return {};
}

struct flock byte_lock(short type, off_t base, Permission permission) {
    return {.l_type = type,
            .l_whence = SEEK_SET,
            .l_start = base + to_underlying(permission),
            .l_len = 1};
}

// Locks before it looks, so that of two who come at once at least one sees the other.
bool lock_as_qemu_does(int file, bool read_only) {
    const auto take = [file](off_t base, Permission permission) {
        struct flock lock = byte_lock(F_RDLCK, base, permission);
        return fcntl(file, F_OFD_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES);
    };
    const auto is_free = [file](off_t base, Permission permission) {
        struct flock lock = byte_lock(F_WRLCK, base, permission);
        return fcntl(file, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK;
    };
    const auto uses = [&](Permission what) { return take(kUsed, what) && is_free(kDenied, what); };
    const auto denies = [&](Permission what) {
        return take(kDenied, what) && is_free(kUsed, what);
    };
    return uses(Permission::read) && denies(Permission::write) && denies(Permission::resize) &&
           (read_only || (uses(Permission::write) && uses(Permission::resize)));
}

Result<void> lock_image(const FileDescriptor& file, const ImageToClaim& image) {
    if (!image.is_block_device &&
        flock(file.get(), (image.read_only ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0) {
        const int cause = errno;
        return cause == EWOULDBLOCK ? used_by(image, "another LUN, or a process that has locked it")
                                    : system_error(cause, "cannot lock " + quoted_text(image.path),
                                                   "put it on a file system that has locks");
    }
    if (!lock_as_qemu_does(file.get(), image.read_only)) {
        return used_by(image, "QEMU, or another process that has locked it");
    }
    return {};
}

Result<FileDescriptor> try_to_claim(const ImageToClaim& image) {
    TWINPATH_TRY(check_for_other_users(image));
    // O_EXCL also keeps a block device from being mounted.
    FileDescriptor file(open(image.path.c_str(), (image.read_only ? O_RDONLY : O_RDWR) |
                                                     (image.is_block_device ? O_EXCL : 0) |
                                                     O_CLOEXEC));
    if (!file) {
        const int cause = errno;
        if (cause == EBUSY || cause == ETXTBSY) {
            return used_by(image, "a mount, swap, another device, another LUN or a process");
        }
        return system_error(cause, "cannot open " + quoted_text(image.path),
                            "check its permissions, or serve it read-only");
    }
    TWINPATH_TRY(lock_image(file, image));
    return file;
}

}  // namespace

Result<FileDescriptor> claim_image(const ImageToClaim& image) {
    const auto deadline = std::chrono::steady_clock::now() + kClaimPatience;
    for (;;) {
        Result<FileDescriptor> file = try_to_claim(image);
        if (file || file.error().code != Errc::in_use ||
            std::chrono::steady_clock::now() > deadline) {
            return file;
        }
        usleep(kClaimRetryMicroseconds);
    }
}

Result<FileDescriptor> claim_file_behind_loop(dev_t device, bool read_only) {
    std::error_code ignored;
    const fs::path sysfs =
        fs::canonical(fmt::format("/sys/dev/block/{}:{}", major(device), minor(device)), ignored);
    const std::string path = read_first_line(sysfs / "loop/backing_file");
    const bool is_whole = read_first_line(sysfs / "loop/offset") == "0" &&
                          read_first_line(sysfs / "loop/sizelimit") == "0";
    FileDescriptor file(is_whole ? open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1);
    if (!file) {
        return file;
    }
    const ImageToClaim image{.path = path, .reader = file, .read_only = read_only};
    if (const auto other = find_loop_device(path, !read_only, sysfs.filename())) {
        return used_by(image, *other);
    }
    TWINPATH_TRY(lock_image(file, image));
    return file;
}

}  // namespace twinpath::target
