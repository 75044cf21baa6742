#pragma once

#include <csignal>
#include <functional>
#include <memory>

#include "tools/common/child_process.hpp"
#include "tools/common/parcel.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::exports {

// What a helper can be asked. Each request also holds the KernelDiskOptions.
enum class HelperJob {
    set_up,     // replies once a server can start, and again once the export is ready
    mount,      // unless it is mounted
    grow,       // to the size in the options
    write_out,  // as Releasable. The helper then stays for one of the next two.
    resume,
    release,
    remove,  // replies with the kernel's complaint about cached data, and then with the outcome
};

// This program, run again for work that blocks on our own disk or on a path that the user gave. It
// holds none of our descriptors.
class HelperProcess : Pinned {
public:
    // argv[0], by which the program knows to call run_helper().
    static constexpr const char* kName = "twinpath-disk";

    using ReplyHandler = std::function<void(const Result<tools::Parcel>& reply)>;

    // All replies are delivered before `on_exit`, which alone may destroy the helper. The helper is
    // killed when we die, but one that writes out first puts the mount back.
    static Result<std::unique_ptr<HelperProcess>> start(EventLoop& loop, HelperJob job,
                                                        tools::Parcel details,
                                                        ReplyHandler on_reply,
                                                        std::function<void()> on_exit);

    // Does not wait for it, since it may be waiting for a disk that only we can serve.
    ~HelperProcess();

    void request(HelperJob job, tools::Parcel details = {});
    void kill() { process_->send_signal(SIGKILL); }
    bool is_running() const { return process_->running(); }

private:
    HelperProcess(EventLoop& loop, FileDescriptor channel, ReplyHandler on_reply);
    void deliver_replies();

    FileDescriptor channel_;
    ReplyHandler on_reply_;
    ReadableWatcher watcher_;
    std::unique_ptr<tools::ChildProcess> process_;
};

// How to run this program under another name, with `channel` as its standard input.
tools::SpawnOptions own_program_as(const char* name, const FileDescriptor& channel);

}  // namespace twinpath::exports
