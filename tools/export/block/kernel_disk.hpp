#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tools/export/block/options.hpp"
#include "tools/export/exported_disk.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::exports {

class FuseFile;
class HelperProcess;

// A kernel block device, mounted if the options say so: a loop device over a FUSE file that the
// event loop serves.
//
// Only helper processes touch the file, the device and the mount. A thread of ours that waited
// on them would survive SIGKILL, keep /dev/fuse open and so wait for ever. For the same reason
// the rest of this process must not use the device or the mount.
class KernelDisk : Pinned {
public:
    using Options = KernelDiskOptions;
    // Never called from inside start() or stop(). It may destroy the KernelDisk.
    using Completion = std::function<void(Result<void>)>;

    // Checks the options and locks the runtime directory. The disk outlives the KernelDisk.
    static Result<std::unique_ptr<KernelDisk>> create(EventLoop& loop, ExportedDisk& disk,
                                                      const Options& options);

    // Without stop() this removes everything at once, and what the kernel has cached is lost.
    ~KernelDisk();

    // Call it once. A start that fails leaves nothing behind.
    void start(Completion on_done);

    // "/dev/loopN" from a successful start until the device is removed, else empty.
    const std::string& device_path() const { return device_path_; }

    // Writes out cached data, unmounts and removes the device.
    //
    // Without `force` it waits for the disk, and refuses a busy mount or an open device
    // (Errc::in_use), which then stay in service. With `force` it overtakes a start or a stop in
    // progress and always removes everything; an error then says that data may be lost.
    void stop(bool force, Completion on_done);

private:
    enum class State {
        created,
        clearing,   // a helper removes what a killed process left
        attaching,  // the keeper, a helper that then holds the device open, sets it up
        running,
        releasing,   // the keeper unmounts and closes the device, or refuses
        dismissing,  // the helper has been killed
        removing,    // a last helper removes whatever remains
        stopped,
    };

    KernelDisk(EventLoop& loop, ExportedDisk& disk, Options options, FileDescriptor lock);

    void ask_keeper_to_release();
    void stop_by_force();
    void run_helper(State state, const std::function<void()>& body);
    void on_helper_reply(const Result<std::string>& reply);
    void on_helper_exit();
    Result<void> mount_file();
    void disconnect_file();
    void tear_down();
    void remove_remains();
    void check_for_stall();
    void finish();
    void record_failure(const Error& error);
    void complete(Completion on_done, const Result<void>& result);
    void complete_stops(const Result<void>& result);

    EventLoop& loop_;
    ExportedDisk& disk_;
    Options options_;
    FileDescriptor lock_;
    State state_ = State::created;
    std::string device_path_;
    Result<void> outcome_;  // the first failure of a start or of the removal
    Completion on_started_;
    std::vector<Completion> on_stopped_;
    std::vector<std::function<void()>> due_completions_;
    std::unique_ptr<FuseFile> file_;
    std::unique_ptr<HelperProcess> helper_;
    Timer stall_timer_;
    Deferred deliver_completions_;
};

}  // namespace twinpath::exports
