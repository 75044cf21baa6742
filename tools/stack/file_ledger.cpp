#include "tools/stack/file_ledger.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "tools/host/directories.hpp"
#include "tools/stack/state_file.hpp"
#include "transport/io/files.hpp"
#include "transport/io/text.hpp"

namespace twinpath::stack {
namespace {

constexpr mode_t kPrivate = S_IRUSR | S_IWUSR;

Result<mpio::OpenNexus> read_entry(const std::string& path) {
    const Result<std::string> text =
        read_file(path, kMaxStateFileSize, "cannot read the state file " + quoted_text(path),
                  "check its permissions");
    TWINPATH_TRY(text);
    return parse_state_file(*text, path);
}

struct flock whole_file_lock() {
    return {.l_type = F_WRLCK, .l_whence = SEEK_SET};
}

bool is_locked(const std::string& path) {
    const FileDescriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
    struct flock lock = whole_file_lock();
    return file && fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool is_still_at(const FileDescriptor& file, const std::string& path) {
    struct stat opened{};
    struct stat named{};
    return fstat(file.get(), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
           opened.st_ino == named.st_ino;
}

}  // namespace

Result<std::unique_ptr<FileLedger>> FileLedger::open(const std::string& directory) {
    std::unique_ptr<FileLedger> ledger(new FileLedger(directory));
    std::error_code error;
    for (const auto& file : std::filesystem::directory_iterator(directory, error)) {
        std::filesystem::path path = file.path();
        if (path.extension() != ".nexus" || is_locked(path.replace_extension(".lock"))) {
            continue;
        }
        const Result<mpio::OpenNexus> entry = read_entry(file.path());
        if (entry) {
            ledger->leftovers_.push_back(*entry);
        } else if (file.exists(error)) {
            return entry.error();
        }
    }
    if (error) {
        return system_error(error.value(), "cannot read " + quoted_text(directory),
                            "choose another --state-dir");
    }
    return ledger;
}

std::string FileLedger::stem_of(const srp::Nexus& nexus) const {
    return directory_ + "/" + nexus.initiator.to_string() + "-" + nexus.target.to_string();
}

Result<void> FileLedger::claim(const srp::Nexus& nexus) {
    if (locks_.contains(nexus)) {
        return {};
    }
    const std::string path = stem_of(nexus) + ".lock";
    FileDescriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kPrivate));
    if (!file) {
        const int cause = errno;
        return system_error(cause, "cannot create " + quoted_text(path),
                            "choose another --state-dir");
    }
    struct flock lock = whole_file_lock();
    if (fcntl(file.get(), F_OFD_SETLK, &lock) != 0 || !is_still_at(file, path)) {
        return Error{Errc::in_use, "another process uses initiator port ID " +
                                       nexus.initiator.to_string() +
                                       "; stop it, or give this one its own with --initiator-id"};
    }
    locks_.emplace(nexus, std::move(file));
    return {};
}

Result<void> FileLedger::record(const mpio::OpenNexus& entry) {
    const srp::Nexus& nexus = entry.login.nexus;
    if (finish_writing(nexus) == entry) {
        return {};
    }
    TWINPATH_TRY(claim(nexus));
    return host::replace_state_file(stem_of(nexus) + ".nexus", state_file_text(entry));
}

void FileLedger::record_ahead(const mpio::OpenNexus& entry) {
    const srp::Nexus& nexus = entry.login.nexus;
    finish_writing(nexus);
    if (claim(nexus)) {
        writing_[nexus] = std::async(std::launch::async, [entry, path = stem_of(nexus) + ".nexus"] {
            return host::replace_state_file(path, state_file_text(entry)) ? std::optional(entry)
                                                                          : std::nullopt;
        });
    }
}

std::optional<mpio::OpenNexus> FileLedger::finish_writing(const srp::Nexus& nexus) {
    auto write = writing_.extract(nexus);
    return write ? write.mapped().get() : std::nullopt;
}

void FileLedger::release(const mpio::OpenNexus& entry, const std::set<std::string>& wwids_left) {
    const srp::Nexus& nexus = entry.login.nexus;
    finish_writing(nexus);
    if (!claim(nexus)) {
        return;
    }
    const std::string stem = stem_of(nexus);
    const Result<mpio::OpenNexus> stored = read_entry(stem + ".nexus");
    if (stored && *stored == entry && wwids_left.empty()) {
        unlink((stem + ".nexus").c_str());
    } else if (stored && *stored == entry && wwids_left != entry.wwids) {
        // An entry that says too much costs only a needless fence.
        [[maybe_unused]] const Result<void> narrowed = record({entry.login, wwids_left});
    }
    unlink((stem + ".lock").c_str());
    locks_.erase(nexus);
}

}  // namespace twinpath::stack
