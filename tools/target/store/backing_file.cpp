#include <fcntl.h>
#include <fmt/core.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <cerrno>
#include <filesystem>
#include <limits>

#include "tools/target/file_store.hpp"
#include "tools/target/store/image_claim.hpp"
#include "transport/io/files.hpp"
#include "transport/io/text.hpp"

namespace twinpath::target {
namespace {

constexpr const char* kBootIdPath = "/proc/sys/kernel/random/boot_id";
constexpr const char* kNonceAttribute = "user.twinpath.nonce";
using Nonce = std::array<uint8_t, 16>;

Error failure(std::string_view action, const std::string& path, std::string_view next_step) {
    const int cause = errno;
    return system_error(cause, fmt::format("cannot {} {}", action, quoted_text(path)), next_step);
}

// Of the file systems in common use, only these derive their ID from a UUID. Others take it from
// the device number, which may change at each boot.
std::string file_system_identity(int fd) {
    struct statfs system{};
    if (fstatfs(fd, &system) != 0 ||
        (system.f_type != EXT4_SUPER_MAGIC && system.f_type != BTRFS_SUPER_MAGIC)) {
        return {};
    }
    return to_hex(std::as_bytes(std::span(&system.f_fsid, 1)));
}

// An inode number is soon used again, so this adds whatever tells its uses apart. What the file
// system does not offer stays zero.
std::string file_identity(int fd) {
    struct statx status{};
    statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status);
    long generation = 0;
    ioctl(fd, FS_IOC_GETVERSION, &generation);
    Nonce nonce{};
    fgetxattr(fd, kNonceAttribute, nonce.data(), nonce.size());
    return fmt::format("file {} {} {}.{} {} {}", file_system_identity(fd), status.stx_ino,
                       status.stx_btime.tv_sec, status.stx_btime.tv_nsec, generation,
                       to_hex(bytes_of(nonce)));
}

std::string whole_disk_identity(const std::string& sysfs) {
    for (const char* name : {"wwid", "device/wwid", "dm/uuid", "md/uuid", "serial"}) {
        if (const std::string value = read_first_line(sysfs + name); !value.empty()) {
            return "disk " + value;
        }
    }
    const std::string image_path = read_first_line(sysfs + "loop/backing_file");
    if (const FileDescriptor image(::open(image_path.c_str(), O_RDONLY | O_CLOEXEC)); image) {
        return fmt::format("loop {} {}", file_identity(image.get()),
                           read_first_line(sysfs + "loop/offset"));
    }
    // Nothing lasting names this disk. A new WWID after a reboot is safe; another disk's is not.
    return fmt::format("boot {} {} {}", read_first_line(kBootIdPath),
                       read_first_line(sysfs + "dev"), read_first_line(sysfs + "diskseq"));
}

std::string device_identity(dev_t device) {
    const std::string sysfs = fmt::format("/sys/dev/block/{}:{}/", major(device), minor(device));
    if (read_first_line(sysfs + "dev").empty()) {
        return fmt::format("boot {} {}", read_first_line(kBootIdPath), device);
    }
    const std::string partition_start = read_first_line(sysfs + "start");
    if (partition_start.empty()) {
        return whole_disk_identity(sysfs);
    }
    return whole_disk_identity(sysfs + "../") + " from " + partition_start;
}

bool sync_directory_of(const std::string& path) {
    const size_t slash = path.rfind('/');
    const std::string name = slash == std::string::npos ? "." : path.substr(0, slash + 1);
    const FileDescriptor directory(::open(name.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    return directory && fsync(directory.get()) == 0;
}

// A disk that is not there yet must not be replaced by a file in memory.
bool is_place_for_devices(const std::string& path) {
    std::error_code ignored;
    const std::string real = std::filesystem::weakly_canonical(path, ignored);
    return real.starts_with("/dev/") && !real.starts_with("/dev/shm/");
}

Result<void> create_if_missing(const std::string& path, uint64_t size, events::Sink& events) {
    if (access(path.c_str(), F_OK) == 0) {
        return {};
    }
    if (is_place_for_devices(path)) {
        return Error{Errc::not_found, "there is no device " + quoted_text(path) +
                                          "; correct the path, or wait until it has appeared"};
    }
    if (size == 0 || size > std::numeric_limits<off_t>::max()) {
        return Error{Errc::invalid_argument,
                     fmt::format("cannot create {} with {} bytes; give another --size",
                                 quoted_text(path), size)};
    }
    const FileDescriptor file(
        ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!file) {
        return failure("create", path, "check that its directory exists and is writable");
    }
    // Birth times are coarse, and not every file system has inode generations.
    if (Nonce nonce{}; getrandom(nonce.data(), nonce.size(), 0) > 0) {
        fsetxattr(file.get(), kNonceAttribute, nonce.data(), nonce.size(), XATTR_CREATE);
    }
    if (ftruncate(file.get(), static_cast<off_t>(size)) != 0 || fsync(file.get()) != 0 ||
        !sync_directory_of(path)) {
        const Error error = failure("create", path, "give a smaller --size, or another directory");
        unlink(path.c_str());
        return error;
    }
    events.record(
        events::kAdmin, {},
        fmt::format("created {}, a blank image of {}", quoted_text(path), format_size(size)));
    return {};
}

bool is_open_on(const FileDescriptor& file, const struct stat& expected) {
    struct stat status{};
    return fstat(file.get(), &status) == 0 && status.st_dev == expected.st_dev &&
           status.st_ino == expected.st_ino;
}

}  // namespace

Result<BackingFile> BackingFile::open(const std::string& path, const FileStoreOptions& options,
                                      events::Sink& events) {
    if (options.create_size) {
        TWINPATH_TRY(create_if_missing(path, *options.create_size, events));
    }
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) {
        return failure("open", path,
                       errno == ENOENT
                           ? "correct the path, or create the file with --size or ,size=SIZE"
                           : "check the path and its permissions");
    }
    const bool is_block_device = S_ISBLK(status.st_mode);
    if (!is_block_device && !S_ISREG(status.st_mode)) {
        return Error{Errc::invalid_argument,
                     quoted_text(path) +
                         " is neither a regular file nor a block device; give one, or mem:SIZE"};
    }
    FileDescriptor flushes(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!flushes) {
        return failure("open", path, "check its permissions, and the limit on open files");
    }
    auto data = claim_image({path, flushes, is_block_device, options.read_only});
    TWINPATH_TRY(data);
    if (!is_open_on(*data, status) || !is_open_on(flushes, status)) {
        return Error{Errc::in_use,
                     quoted_text(path) + " was replaced while it was being opened; try again"};
    }
    FileDescriptor behind_loop;
    if (is_block_device) {
        TWINPATH_ASSIGN(behind_loop, claim_file_behind_loop(status.st_rdev, options.read_only));
    }
    const std::string identity =
        is_block_device ? device_identity(status.st_rdev) : file_identity(data->get());
    return BackingFile{.path = path,
                       .data = *std::move(data),
                       .flushes = std::move(flushes),
                       .behind_loop = std::move(behind_loop),
                       .is_block_device = is_block_device,
                       .read_only = options.read_only,
                       .wwid = Wwid::derived_from(text_bytes(identity))};
}

Result<uint64_t> BackingFile::measure() const {
    const off_t end = lseek(data.get(), 0, SEEK_END);
    if (end < 0) {
        return failure("measure", path, "check the device");
    }
    return static_cast<uint64_t>(end);
}

Result<uint64_t> kernel_cache_incarnation() {
    const std::string boot_id = read_first_line(kBootIdPath);
    if (boot_id.empty()) {
        return Error{Errc::not_found, fmt::format("cannot read {}; mount /proc", kBootIdPath)};
    }
    return stable_hash(text_bytes(boot_id));
}

}  // namespace twinpath::target
