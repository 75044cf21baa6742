#include "tools/export/helper/device_link.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>
#include <filesystem>

#include "tools/export/block/mount_table.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

constexpr std::string_view kLinkPrefix = "twinpath-";

std::string link_name(std::string_view wwid) {
    return std::string(kLinkPrefix) + wwid_as_name(wwid);
}

struct flock lock_for_name(std::string_view name, short type) {
    const uint64_t byte = stable_hash(text_bytes(name)) % INT64_MAX;
    return {.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(byte), .l_len = 1};
}

FileDescriptor open_link_directory(const std::string& path) {
    return FileDescriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

}  // namespace

std::string wwid_as_name(std::string_view wwid) {
    std::string name;
    for (const char character : wwid) {
        const auto byte = static_cast<unsigned char>(character);
        if (std::isalnum(byte) != 0 || character == '.' || character == '-') {
            name += character;
        } else {
            name += fmt::format("_{:02x}", byte);
        }
    }
    return name;
}

Result<FileDescriptor> create_device_link(const std::string& directory, std::string_view wwid,
                                          const std::string& device) {
    std::error_code ignored;
    std::filesystem::create_directories(directory, ignored);
    const std::string name = link_name(wwid);
    const std::string path = directory + '/' + name;
    FileDescriptor held = open_link_directory(directory);
    const struct flock lock = lock_for_name(name, F_RDLCK);
    if (!held || fcntl(held.get(), F_OFD_SETLK, &lock) < 0 ||
        symlink(device.c_str(), path.c_str()) < 0) {
        const int cause = errno;
        return system_error(cause, "cannot create " + quoted_text(path),
                            cause == EEXIST ? "is the disk attached twice?" : "use " + device);
    }
    return held;
}

bool remove_device_link(const std::string& directory, std::string_view wwid,
                        const std::string& device) {
    const std::string path = directory + '/' + link_name(wwid);
    return read_link(path) == device && unlink(path.c_str()) == 0;
}

void remove_stale_device_links(const std::string& directory) {
    const FileDescriptor held = open_link_directory(directory);
    for (const std::string& path : paths_matching(fmt::format("{}/{}*", directory, kLinkPrefix))) {
        struct flock lock = lock_for_name(path.substr(directory.size() + 1), F_WRLCK);
        if (read_link(path).starts_with("/dev/") && fcntl(held.get(), F_OFD_GETLK, &lock) == 0 &&
            lock.l_type == F_UNLCK) {
            unlink(path.c_str());
        }
    }
}

}  // namespace twinpath::exports
