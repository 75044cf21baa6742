#include "transport/io/files.hpp"

#include <fcntl.h>

#include <array>
#include <cerrno>

#include "transport/io/file_descriptor.hpp"

namespace twinpath {

Result<std::string> read_file(const std::string& path, size_t limit, std::string_view action,
                              std::string_view next_step) {
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::string bytes;
    std::array<char, 16 * kKiB> chunk;
    while (bytes.size() <= limit) {
        const ssize_t length = file ? read(file.get(), chunk.data(), chunk.size()) : -1;
        if (length < 0) {
            return system_error(errno, action, next_step);
        }
        if (length == 0) {
            break;
        }
        bytes.append(chunk.data(), length);
    }
    return bytes;
}

std::string read_first_line(const std::string& path) {
    const Result<std::string> text = read_file(path, 4 * kKiB, "cannot read it");
    return text ? text->substr(0, text->find('\n')) : "";
}

bool write_all(int fd, ConstBytes bytes) {
    while (!bytes.empty()) {
        errno = EIO;  // writing nothing sets none
        const ssize_t written = write(fd, bytes.data(), bytes.size());
        if (written > 0) {
            bytes = bytes.subspan(written);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

}  // namespace twinpath
