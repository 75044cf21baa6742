#include "tools/common/child_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "tools/common/memory_pressure.hpp"
#include "transport/io/text.hpp"

namespace twinpath::tools {
namespace {

constexpr int kCannotRun = 127;
constexpr int kKilledBySignal = 128;
constexpr int kStandardDescriptors = 3;

Error start_error(int cause) {
    return system_error(cause, "cannot start a process",
                        "check the limits on processes, open files and memory");
}

bool is_executable_file(const std::string& path) {
    struct stat status{};
    return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
           access(path.c_str(), X_OK) == 0;
}

std::vector<std::string> merged_environment(const std::vector<std::string>& additions) {
    std::vector<std::string> merged;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        merged.emplace_back(*entry);
    }
    for (const std::string& addition : additions) {
        const std::string prefix = addition.substr(0, addition.find('=')) + '=';
        std::erase_if(merged, [&](const std::string& entry) { return entry.starts_with(prefix); });
        merged.push_back(addition);
    }
    return merged;
}

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (const std::string& text : strings) {
        pointers.push_back(const_cast<char*>(text.c_str()));
    }
    pointers.push_back(nullptr);
    return pointers;
}

bool redirect_standard_descriptors(const SpawnOptions& options) {
    std::array sources{options.stdin_fd, options.stdout_fd, options.stderr_fd};
    // Copy them all first, since one's source may be another's destination.
    for (std::optional<int>& source : sources) {
        if (source) {
            source = fcntl(*source, F_DUPFD_CLOEXEC, kStandardDescriptors);
        }
    }
    for (int fd = 0; fd < kStandardDescriptors; ++fd) {
        if (sources[fd] && dup2(*sources[fd], fd) < 0) {
            return false;
        }
    }
    return true;
}

// Runs just after fork(). Sets errno if it returns false.
bool prepare_child(const SpawnOptions& options, pid_t parent) {
    if (options.own_process_group) {
        setpgid(0, 0);
    }
    if (options.parent_death_signal) {
        prctl(PR_SET_PDEATHSIG, *options.parent_death_signal);
        if (getppid() != parent) {
            _exit(kCannotRun);
        }
    }
    give_up_memory_privileges();
    std::signal(SIGPIPE, SIG_DFL);
    std::signal(SIGXFSZ, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    return redirect_standard_descriptors(options);
}

// The errno of a failed exec, or nothing if the pipe closes because the exec worked.
std::optional<int> read_exec_failure(const FileDescriptor& pipe) {
    int cause = 0;
    ssize_t count = 0;
    do {
        count = read(pipe.get(), &cause, sizeof(cause));
    } while (count < 0 && errno == EINTR);
    return count > 0 ? std::optional(cause) : std::nullopt;
}

}  // namespace

Result<std::string> find_program(const std::string& name, std::string_view more_directories) {
    if (name.find('/') != std::string::npos) {
        return name;
    }
    const char* path = std::getenv("PATH");
    std::string directories = path != nullptr ? path : "/usr/bin:/bin";
    directories.append(":").append(more_directories);
    for (size_t start = 0; start < directories.size();) {
        const size_t end = std::min(directories.find(':', start), directories.size());
        std::string candidate = directories.substr(start, end - start) + '/' + name;
        if (end > start && is_executable_file(candidate)) {
            return candidate;
        }
        start = end + 1;
    }
    return Error{Errc::not_found,
                 "cannot find the program " + quoted_text(name) + "; install it, or check PATH"};
}

Result<std::unique_ptr<ChildProcess>> ChildProcess::spawn(EventLoop& loop,
                                                          const SpawnOptions& options,
                                                          ExitHandler on_exit) {
    assert(!options.argv.empty());
    const Result<std::string> program = find_program(options.argv.front());
    TWINPATH_TRY(program);
    const std::vector<std::string> environment = merged_environment(options.environment);
    const std::vector<char*> argv = c_strings(options.argv);
    const std::vector<char*> envp = c_strings(environment);

    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) < 0) {
        return start_error(errno);
    }
    const FileDescriptor failure_reader(ends[0]);
    FileDescriptor failure_writer(ends[1]);

    const pid_t parent = getpid();
    const pid_t pid = ::fork();
    if (pid < 0) {
        return start_error(errno);
    }
    if (pid == 0) {
        if (prepare_child(options, parent)) {
            execve(program->c_str(), argv.data(), envp.data());
        }
        const int cause = errno;
        std::ignore = write(failure_writer.get(), &cause, sizeof(cause));
        _exit(kCannotRun);
    }
    failure_writer.close();
    auto child = watch(loop, pid, options.own_process_group, std::move(on_exit));
    if (const std::optional<int> cause = read_exec_failure(failure_reader)) {
        return system_error(*cause, "cannot run " + quoted_text(*program),
                            "check that it is an executable program");
    }
    return child;
}

Result<std::unique_ptr<ChildProcess>> ChildProcess::fork(EventLoop& loop,
                                                         const SpawnOptions& options,
                                                         const std::function<int()>& body,
                                                         ExitHandler on_exit) {
    // A mapping of the ring would keep it, and every file that it waits on, open after we die.
    if (const int result = io_uring_ring_dontfork(&UringLoop::of(loop).ring()); result < 0) {
        return start_error(-result);
    }
    const pid_t parent = getpid();
    const pid_t pid = ::fork();
    if (pid < 0) {
        return start_error(errno);
    }
    if (pid == 0) {
        // An exception must not unwind into the copy of the parent's stack.
        const auto run = [&]() noexcept { return body(); };
        const bool prepared =
            prepare_child(options, parent) && close_range(kStandardDescriptors, ~0U, 0) == 0;
        _exit(prepared ? run() : kCannotRun);
    }
    return watch(loop, pid, options.own_process_group, std::move(on_exit));
}

Result<std::unique_ptr<ChildProcess>> ChildProcess::watch(EventLoop& loop, pid_t pid,
                                                          bool leads_group, ExitHandler on_exit) {
    if (leads_group) {
        setpgid(pid, pid);  // the child does so too, but may not have run yet
    }
    std::unique_ptr<ChildProcess> child(
        new ChildProcess(loop, pid, leads_group, std::move(on_exit)));
    child->pidfd_ = FileDescriptor(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
    if (!child->pidfd_) {
        return start_error(errno);
    }
    child->exit_poll_.start(
        [&](io_uring_sqe* sqe) { io_uring_prep_poll_add(sqe, child->pidfd_.get(), POLLIN); });
    return child;
}

ChildProcess::ChildProcess(EventLoop& loop, pid_t pid, bool leads_group, ExitHandler on_exit)
    : pid_(pid),
      leads_group_(leads_group),
      on_exit_(std::move(on_exit)),
      exit_poll_(loop, [this](int, uint32_t) {
          const ExitHandler handler = std::move(on_exit_);
          handler(reap());
      }) {}

ChildProcess::~ChildProcess() {
    if (running_) {
        send_signal(SIGKILL);
        reap();
    }
}

void ChildProcess::send_signal(int signal) const {
    // The number cannot pass to another process until we have reaped this one.
    if (running_) {
        kill(leads_group_ ? -pid_ : pid_, signal);
    }
}

int ChildProcess::reap() {
    running_ = false;
    int status = 0;
    while (waitpid(pid_, &status, 0) < 0) {
        if (errno != EINTR) {
            return kCannotRun;
        }
    }
    return WIFSIGNALED(status) ? kKilledBySignal + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace twinpath::tools
