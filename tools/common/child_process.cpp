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
#include <fstream>
#include <iterator>

#include "tools/common/memory_pressure.hpp"
#include "transport/io/text.hpp"

namespace twinpath::tools {
namespace {

constexpr int kCannotRun = 127;
constexpr int kStandardDescriptors = 3;
constexpr Duration kReapInterval = 200ms;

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

// Runs in the parent's memory, so it allocates nothing. Sets errno if it returns false.
bool prepare_child(const SpawnOptions& options, pid_t parent) {
    if (options.own_session) {
        setsid();
    } else if (options.own_process_group) {
        setpgid(0, 0);
    }
    if (options.kept_fd) {
        fcntl(*options.kept_fd, F_SETFD, 0);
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

int wait_for_status(pid_t pid) {
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0) {
        return kCannotRun;
    }
    return WIFSIGNALED(status) ? kKilledBySignal + WTERMSIG(status) : WEXITSTATUS(status);
}

// posix_spawn() cannot set the signal for a parent's death, and fork() would stop the loop for as
// long as it takes to copy all our page tables.
Result<pid_t> start_process(const SpawnOptions& options) {
    assert(!options.argv.empty());
    const Result<std::string> program =
        find_program(options.program.value_or(options.argv.front()));
    TWINPATH_TRY(program);
    const std::vector<std::string> environment = merged_environment(options.environment);
    const std::vector<char*> argv = c_strings(options.argv);
    const std::vector<char*> envp = c_strings(environment);
    const pid_t parent = getpid();
    volatile int failure = 0;
    // NOLINTBEGIN(bugprone-unsafe-functions)
    const pid_t pid = vfork();
    if (pid == 0) {
        if (prepare_child(options, parent)) {
            execve(program->c_str(), argv.data(), envp.data());
        }
        failure = errno;
        _exit(kCannotRun);
    }
    // NOLINTEND(bugprone-unsafe-functions)
    if (pid < 0) {
        return start_error(errno);
    }
    if (failure != 0) {
        wait_for_status(pid);
        return system_error(failure, "cannot run " + quoted_text(*program),
                            "check that it is an executable program");
    }
    return pid;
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

Result<int> run_to_its_end(const SpawnOptions& options) {
    const Result<pid_t> pid = start_process(options);
    TWINPATH_TRY(pid);
    return wait_for_status(*pid);
}

Result<std::unique_ptr<ChildProcess>> ChildProcess::spawn(EventLoop& loop,
                                                          const SpawnOptions& options,
                                                          ExitHandler on_exit) {
    pid_t pid = 0;
    TWINPATH_ASSIGN(pid, start_process(options));
    std::unique_ptr<ChildProcess> child(
        new ChildProcess(loop, pid, options.own_process_group, std::move(on_exit)));
    child->pidfd_ = FileDescriptor(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
    if (!child->pidfd_) {
        return start_error(errno);
    }
    child->exit_poll_.start(io::Poll{child->pidfd_.get(), POLLIN});
    return child;
}

ChildProcess::ChildProcess(EventLoop& loop, pid_t pid, bool leads_group, ExitHandler on_exit)
    : pid_(pid),
      leads_group_(leads_group),
      on_exit_(std::move(on_exit)),
      exit_poll_(loop, [this](int) {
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

void ChildProcess::let_go() {
    exit_poll_.cancel();
    running_ = false;
}

int ChildProcess::reap() {
    running_ = false;
    return wait_for_status(pid_);
}

InheritedChildren::InheritedChildren(EventLoop& loop) : timer_(loop, [this] { reap(); }) {
    std::ifstream list("/proc/thread-self/children");
    children_.assign(std::istream_iterator<pid_t>(list), {});
    reap();
}

void InheritedChildren::reap() {
    std::erase_if(children_, [](pid_t child) { return waitpid(child, nullptr, WNOHANG) != 0; });
    if (!children_.empty()) {
        timer_.arm_after(kReapInterval);
    }
}

}  // namespace twinpath::tools
