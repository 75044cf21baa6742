#include "tools/host/directories.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <vector>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/files.hpp"
#include "transport/io/text.hpp"

namespace twinpath::host {
namespace {

namespace fs = std::filesystem;

// After su or sudo, a variable may still name another user's directory.
void add_from_environment(std::vector<std::string>& candidates, const char* variable,
                          const char* suffix) {
    const char* base = std::getenv(variable);
    struct stat status{};
    if (base != nullptr && stat(base, &status) == 0 && status.st_uid == geteuid()) {
        candidates.push_back(std::string(base) + suffix);
    }
}

Result<std::string> first_usable(const std::vector<std::string>& candidates,
                                 const std::string& shared_parent) {
    for (const std::string& candidate : candidates) {
        if (Result<std::string> directory = private_directory(candidate)) {
            return directory;
        }
    }
    return private_directory(shared_parent + "/twinpath-" + std::to_string(geteuid()));
}

}  // namespace

Result<std::string> private_directory(const std::string& path) {
    std::error_code ignored;
    fs::create_directories(fs::path(path).parent_path(), ignored);
    struct stat status{};
    if ((mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
        lstat(path.c_str(), &status) != 0) {
        const int cause = errno;
        return system_error(cause, "cannot create " + quoted_text(path), "choose another place");
    }
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
        (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
        return Error{Errc::permission_denied,
                     quoted_text(path) +
                         " is not a directory that only you can write to; remove "
                         "it, or mend its owner and mode"};
    }
    return path;
}

Result<std::string> runtime_directory() {
    std::vector<std::string> candidates;
    if (geteuid() == 0) {
        candidates.emplace_back("/run/twinpath");
    }
    add_from_environment(candidates, "XDG_RUNTIME_DIR", "/twinpath");
    return first_usable(candidates, "/tmp");
}

Result<std::string> state_directory() {
    std::vector<std::string> candidates;
    if (geteuid() == 0) {
        candidates.emplace_back("/var/lib/twinpath");
    }
    add_from_environment(candidates, "XDG_STATE_HOME", "/twinpath");
    add_from_environment(candidates, "HOME", "/.local/state/twinpath");
    return first_usable(candidates, "/var/tmp");
}

Result<void> replace_state_file(const std::string& path, std::string_view text) {
    const std::string draft = path + ".new" + std::to_string(getpid());
    const FileDescriptor parent(
        ::open(fs::path(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    const FileDescriptor file(
        ::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!file || !write_all(file.get(), text_bytes(text)) || fsync(file.get()) != 0 ||
        rename(draft.c_str(), path.c_str()) != 0 || fsync(parent.get()) != 0) {
        const int cause = errno;
        unlink(draft.c_str());
        return system_error(cause, "cannot write the state file " + quoted_text(path),
                            "make room, or choose another --state-dir");
    }
    return {};
}

std::string absolute_path(const std::string& path) {
    std::error_code error;
    std::string absolute = fs::absolute(path, error).lexically_normal();
    if (absolute.size() > 1 && absolute.ends_with('/')) {
        absolute.pop_back();
    }
    return error ? path : absolute;
}

std::string own_program() {
    std::error_code error;
    const std::string path = fs::read_symlink("/proc/self/exe", error);
    return error ? "twinpath" : path;
}

}  // namespace twinpath::host
