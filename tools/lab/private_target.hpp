#pragma once

#include "tools/common/child_process.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::lab {

// A target in a process of its own, so that it can be frozen, killed and started again.
class PrivateTarget : Pinned {
public:
    // `is_restartable`: whether its LUNs are the same disks after a restart.
    PrivateTarget(EventLoop& loop, std::vector<std::string> command_line, bool is_restartable);
    ~PrivateTarget();

    // Runs the loop until the target is ready or has ended.
    Result<void> start(const std::function<bool()>& is_cancelled);

    pid_t pid() const { return process_->pid(); }
    std::optional<int> exit_status() const { return exit_status_; }

    void freeze(std::optional<Duration> duration);
    Result<void> crash(std::optional<Duration> duration);
    Result<void> restart();
    // Ends a freeze or a crash.
    void mend();

private:
    Result<void> spawn();
    void on_exit(int status);
    Result<void> check_restartable() const;
    void mend_after(std::optional<Duration> duration);

    EventLoop& loop_;
    std::vector<std::string> command_line_;
    bool is_restartable_;
    bool is_ending_ = false;
    bool starts_when_ended_ = false;
    unsigned retries_left_ = 0;
    FileDescriptor output_;
    std::optional<int> exit_status_;
    std::unique_ptr<tools::ChildProcess> process_;
    Timer mend_;
};

// Where a private target keeps its reservations over its restarts. It goes with this object, or
// after a kill when the next one is made.
class ScratchDirectory : Pinned {
public:
    static Result<std::unique_ptr<ScratchDirectory>> create(const std::string& parent);
    ~ScratchDirectory();

    const std::string& path() const { return path_; }

private:
    ScratchDirectory(std::string path, FileDescriptor lock)
        : path_(std::move(path)), lock_(std::move(lock)) {}

    std::string path_;
    FileDescriptor lock_;
};

// Memory that outlives a target, which opens it as a file.
class LastingMemory {
public:
    static Result<LastingMemory> allocate(uint64_t size);

    std::string path() const;

private:
    explicit LastingMemory(FileDescriptor file) : file_(std::move(file)) {}

    FileDescriptor file_;
};

}  // namespace twinpath::lab
