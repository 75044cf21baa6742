#include "tools/lab/private_target.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <csignal>
#include <filesystem>

#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

constexpr Duration kTargetExitPatience = 5s;
// The kernel closes the sockets of an ended process's io_uring a moment after it has gone.
constexpr Duration kPauseBeforeRestart = 100ms;
constexpr unsigned kRestartRetries = 10;

constexpr std::string_view kScratchPrefix = "lab-scratch-";

FileDescriptor lock_directory(const std::string& path) {
    FileDescriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    return directory && flock(directory.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(directory)
                                                                       : FileDescriptor();
}

}  // namespace

PrivateTarget::PrivateTarget(EventLoop& loop, std::vector<std::string> command_line,
                             bool is_restartable)
    : loop_(loop),
      command_line_(std::move(command_line)),
      is_restartable_(is_restartable),
      mend_(loop, [this] { mend(); }) {}

PrivateTarget::~PrivateTarget() {
    mend_.cancel();
    starts_when_ended_ = false;
    is_ending_ = true;
    if (process_) {
        process_->send_signal(SIGTERM);
        process_->send_signal(SIGCONT);
        loop_.run_until([this] { return exit_status_.has_value(); }, kTargetExitPatience);
    }
}

Result<void> PrivateTarget::start(const std::function<bool()>& is_cancelled) {
    TWINPATH_TRY(spawn());
    bool is_ready = false;
    const ReadableWatcher watcher(loop_, output_.get(), [&] {
        char first = 0;
        is_ready |= read(output_.get(), &first, 1) == 1;
    });
    loop_.run_until([&] { return is_ready || exit_status_ || is_cancelled(); });
    return {};
}

Result<void> PrivateTarget::spawn() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
        return system_error(errno, "cannot make a pipe", "raise the limit on open files");
    }
    output_ = FileDescriptor(ends[0]);
    const FileDescriptor write_end(ends[1]);
    // Its own group, so that Ctrl-C leaves it running while the initiator flushes.
    const tools::SpawnOptions options{.argv = command_line_,
                                      .stdout_fd = write_end.get(),
                                      .own_process_group = true,
                                      .parent_death_signal = SIGKILL};
    TWINPATH_ASSIGN(process_, tools::ChildProcess::spawn(
                                  loop_, options, std::bind_front(&PrivateTarget::on_exit, this)));
    exit_status_.reset();
    is_ending_ = false;
    return {};
}

void PrivateTarget::on_exit(int status) {
    exit_status_ = status;
    const bool has_failed_to_start = status == EXIT_FAILURE && !is_ending_ && retries_left_ > 0;
    if (has_failed_to_start) {
        --retries_left_;
    } else if (is_ending_) {
        retries_left_ = kRestartRetries;
    }
    if (std::exchange(starts_when_ended_, false) || has_failed_to_start) {
        mend_.arm_after(kPauseBeforeRestart);
    }
}

Result<void> PrivateTarget::check_restartable() const {
    if (is_restartable_) {
        return {};
    }
    return Error{
        Errc::unsupported,
        "a mem: LUN would end with the target; give lab --lun FILE, or do this in a scenario"};
}

void PrivateTarget::freeze(std::optional<Duration> duration) {
    if (!exit_status_ && !is_ending_) {
        process_->send_signal(SIGSTOP);
        mend_after(duration);
    }
}

Result<void> PrivateTarget::crash(std::optional<Duration> duration) {
    TWINPATH_TRY(check_restartable());
    is_ending_ = true;
    starts_when_ended_ = false;
    process_->send_signal(SIGKILL);
    mend_after(duration ? std::optional(std::max(*duration, kPauseBeforeRestart)) : std::nullopt);
    return {};
}

Result<void> PrivateTarget::restart() {
    TWINPATH_TRY(check_restartable());
    is_ending_ = true;
    process_->send_signal(SIGTERM);
    mend();
    return {};
}

void PrivateTarget::mend_after(std::optional<Duration> duration) {
    mend_.cancel();
    if (duration) {
        mend_.arm_after(*duration);
    }
}

void PrivateTarget::mend() {
    mend_.cancel();
    if (!exit_status_) {
        starts_when_ended_ = is_ending_;
        process_->send_signal(SIGCONT);
    } else if (const Result<void> started = is_restartable_ ? spawn() : check_restartable();
               !started) {
        log::error("cannot start the target again: {}", started.error().message);
    }
}

Result<std::unique_ptr<ScratchDirectory>> ScratchDirectory::create(const std::string& parent) {
    namespace fs = std::filesystem;
    std::error_code ignored;
    for (const fs::directory_entry& other : fs::directory_iterator(parent, ignored)) {
        // One that is new may not be locked yet.
        if (other.path().filename().string().starts_with(kScratchPrefix) &&
            other.last_write_time(ignored) < fs::file_time_type::clock::now() - 10s &&
            lock_directory(other.path())) {
            fs::remove_all(other.path(), ignored);
        }
    }
    std::string path = fmt::format("{}/{}XXXXXX", parent, kScratchPrefix);
    if (mkdtemp(path.data()) == nullptr) {
        const int cause = errno;
        return system_error(cause, "cannot make a directory in " + quoted_text(parent),
                            "make room");
    }
    return std::unique_ptr<ScratchDirectory>(new ScratchDirectory(path, lock_directory(path)));
}

ScratchDirectory::~ScratchDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

Result<LastingMemory> LastingMemory::allocate(uint64_t size) {
    FileDescriptor file(memfd_create("twinpath-lun", MFD_CLOEXEC));
    if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0) {
        const int cause = errno;
        return system_error(cause, "cannot make a LUN of " + format_size(size),
                            "give a smaller mem:SIZE");
    }
    return LastingMemory(std::move(file));
}

std::string LastingMemory::path() const {
    return fmt::format("/proc/{}/fd/{}", getpid(), file_.get());
}

}  // namespace twinpath::lab
