#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/io/event_loop.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::tools {

// As in a shell, the exit status of a child that a signal has ended is this plus the signal.
constexpr int kKilledBySignal = 128;

struct SpawnOptions {
    std::vector<std::string> argv;         // a first word without a slash is looked up in PATH
    std::optional<std::string> program;    // the file to run, if the first word is only a name
    std::vector<std::string> environment;  // "NAME=value", added to ours or replacing it
    // Ours are inherited where these are empty. They stay the caller's to close.
    std::optional<int> stdin_fd;
    std::optional<int> stdout_fd;
    std::optional<int> stderr_fd;
    std::optional<int> kept_fd;  // one more that the child holds open
    bool own_process_group = false;
    bool own_session = false;  // so that nothing meant for our terminal or our group reaches it
    std::optional<int> parent_death_signal;  // sent when the thread that started the child ends
};

// The file that `name` runs: itself if it has a slash, else the first match in PATH and then in
// the colon-separated `more_directories`.
Result<std::string> find_program(const std::string& name, std::string_view more_directories = {});

// Waits for the program, and gives its status as a shell does. It is for a process with no loop.
Result<int> run_to_its_end(const SpawnOptions& options);

// A child starts with no signal blocked and with SIGPIPE and SIGXFSZ at their defaults.
class ChildProcess : Pinned {
public:
    // Gets the status as a shell gives it: the exit code, or 128 plus the signal. It may destroy
    // the ChildProcess.
    using ExitHandler = std::function<void(int status)>;

    static Result<std::unique_ptr<ChildProcess>> spawn(EventLoop& loop, const SpawnOptions& options,
                                                       ExitHandler on_exit);

    // Kills and reaps a child that still runs, without calling the handler.
    ~ChildProcess();

    pid_t pid() const { return pid_; }
    bool running() const { return running_; }

    // Goes to the whole group if the child has its own. Does nothing once the child has ended.
    void send_signal(int signal) const;
    // Leaves it to run on without us.
    void let_go();

private:
    ChildProcess(EventLoop& loop, pid_t pid, bool leads_group, ExitHandler on_exit);

    int reap();

    pid_t pid_;
    bool leads_group_;
    bool running_ = true;
    ExitHandler on_exit_;
    FileDescriptor pidfd_;
    IoOperation exit_poll_;
};

// Reaps the children that this process had before it ran this program, as they end. Make it before
// any other child.
class InheritedChildren : Pinned {
public:
    explicit InheritedChildren(EventLoop& loop);

private:
    void reap();

    std::vector<pid_t> children_;
    Timer timer_;
};

}  // namespace twinpath::tools
