#include "tools/common/lingering.hpp"

#include <fmt/core.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "tools/common/text_file.hpp"
#include "transport/io/files.hpp"
#include "transport/io/text.hpp"
#include "transport/io/time.hpp"
#include "transport/io/units.hpp"

namespace twinpath::tools {
namespace {

constexpr Duration kPatienceWithEnding = 30s;
constexpr Duration kPatienceWithUnseen = 2s;
constexpr Duration kPauseBetweenAttempts = 5ms;

std::string status_of(pid_t process) {
    Result<std::string> status = read_file(fmt::format("/proc/{}/status", process), 64 * kKiB, "");
    return status ? *std::move(status) : std::string();
}

std::string_view status_field(std::string_view status, std::string_view name) {
    while (!status.empty()) {
        if (const std::string_view line = take_line(status); line.starts_with(name)) {
            return without_blanks(line.substr(name.size()));
        }
    }
    return {};
}

bool has_signal(std::string_view status, std::string_view set, int signal) {
    return (parse_digits<uint64_t>(status_field(status, set), 16).value_or(0) &
            uint64_t{1} << (signal - 1)) != 0;
}

// Stops at an error, as when the process goes meanwhile.
template <typename Predicate>
bool any_entry_of(const std::filesystem::path& directory, const Predicate& matches) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error);
         !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
        if (matches(entry->path())) {
            return true;
        }
    }
    return false;
}

}  // namespace

Liveness liveness_of(pid_t process) {
    const std::string status = status_of(process);
    const bool is_zombie = status_field(status, "State:").find_first_of("ZX") == 0;
    if (status.empty() || (is_zombie && status_field(status, "Threads:") == "1")) {
        return Liveness::unseen;
    }
    // Memory is the first thing that an exiting process gives up.
    const bool is_ending = is_zombie || has_signal(status, "ShdPnd:", SIGKILL) ||
                           has_signal(status, "SigPnd:", SIGKILL) ||
                           status_field(status, "VmSize:").empty() ||
                           status_field(status, "CoreDumping:") == "1";
    return is_ending ? Liveness::ending : Liveness::living;
}

bool catches_signal(pid_t process, int signal) {
    return has_signal(status_of(process), "SigCgt:", signal);
}

std::optional<pid_t> process_with_socket(uint64_t inode) {
    using Path = std::filesystem::path;
    const Path wanted = fmt::format("socket:[{}]", inode);
    const auto has_socket = [&](const Path& task) {
        return any_entry_of(task / "fd", [&](const Path& descriptor) {
            std::error_code ignored;
            return std::filesystem::read_symlink(descriptor, ignored) == wanted;
        });
    };
    std::optional<pid_t> found;
    any_entry_of("/proc", [&](const Path& process) {
        const std::optional<pid_t> id = parse_digits<uint32_t>(process.filename().string());
        // The files stay with the last thread to end, which need not be the first.
        if (id && (has_socket(process) || (liveness_of(*id) == Liveness::ending &&
                                           any_entry_of(process / "task", has_socket)))) {
            found = id;
        }
        return found.has_value();
    });
    return found;
}

std::string describe_process(pid_t process) {
    return fmt::format("process {} ({})", process,
                       printable(read_first_line(fmt::format("/proc/{}/comm", process))));
}

bool Patience::waits_for(Liveness holder) {
    const Clock::time_point now = Clock::now();
    if (holder == Liveness::ending) {
        last_seen_ = now;
    }
    if (holder == Liveness::living || now - start_ > kPatienceWithEnding ||
        now - last_seen_ > kPatienceWithUnseen) {
        return false;
    }
    std::this_thread::sleep_for(kPauseBetweenAttempts);
    return true;
}

}  // namespace twinpath::tools
