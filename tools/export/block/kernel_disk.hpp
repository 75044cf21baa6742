#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tools/export/block/block_server.hpp"
#include "tools/export/block/options.hpp"
#include "tools/export/exported_disk.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::exports {

class HeldDevice;
class HelperProcess;

// A kernel block device that the event loop serves, mounted if the options say so: a ublk device,
// or a loop device over a FUSE file.
//
// Only helper processes touch the device and the mount. A thread of ours that waited on them would
// survive SIGKILL, keep the server's descriptor open and so wait for ever. For the same reason the
// rest of this process must not use them.
class KernelDisk : Pinned {
public:
    using Options = KernelDiskOptions;
    // Never called from inside start() or stop(). It may destroy a KernelDisk that has stopped.
    using Completion = std::function<void(Result<void>)>;

    // Checks the options and locks the runtime directory. The disk outlives the KernelDisk.
    static Result<std::unique_ptr<KernelDisk>> create(EventLoop& loop, ExportedDisk& disk,
                                                      const Options& options);

    // Without stop() this runs the loop to remove everything, and what the kernel has cached is
    // lost.
    ~KernelDisk();

    // Call it once. A start that fails leaves nothing behind.
    void start(Completion on_done);

    // "/dev/ublkbN" or "/dev/loopN" from a successful start until it is removed, else empty.
    const std::string& device_path() const { return device_path_; }

    // Writes out cached data, unmounts and removes the device. It waits for the disk until
    // give_up().
    //
    // Without `force` it refuses, with Errc::in_use, unless nobody uses the disk and all cached
    // data has been written; all then stays in service. With `force` it overtakes a start or a stop
    // in progress. Any other error comes once all is removed, and says what may be lost.
    void stop(bool force, Completion on_done);

    // Whether the stop in progress can still be called off.
    bool can_refuse() const { return state_ == State::replacing || state_ == State::writing_out; }
    // Ends a stop's wait for the disk: by a refusal if it can, and else by failing all I/O.
    void give_up(const std::string& reason);

private:
    enum class State {
        created,
        clearing,   // a helper removes what a killed process left
        attaching,  // the keeper, a helper that then holds the device open, sets it up
        running,
        replacing,     // a new keeper takes over from one that was killed
        writing_out,   // the keeper writes out cached data, or refuses
        interrupting,  // it has been told to resume, and has yet to leave off writing out
        resuming,      // it puts the mount back
        releasing,     // it unmounts and closes the device, or finds one more user
        dismissing,    // the helper has been killed
        removing,      // a last helper removes whatever remains
        stopped,
    };

    // Called in the keeper.
    using DeviceMaker = std::function<Result<std::unique_ptr<HeldDevice>>()>;

    KernelDisk(EventLoop& loop, ExportedDisk& disk, Options options, FileDescriptor lock);

    void stop_gently();
    void stop_by_force();
    void on_written_out(const Result<std::string>& reply);
    void call_off_stop(State state, const std::string& reason);
    void refuse_stops(const std::string& reason);
    bool is_data_safe() const;
    std::optional<Error> find_data_loss() const;
    void run_helper(State state, const std::function<void()>& body);
    void on_helper_reply(const Result<std::string>& reply);
    void on_helper_exit();
    Result<DeviceMaker> start_server();
    void start_keeper();
    void replace_keeper();
    void run_keeper(State state, const DeviceMaker& make_device);
    void on_keeper_ready(const std::string& device);
    bool is_serving() const;
    void follow_size();
    void tear_down();
    void remove_remains();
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
    uint64_t device_size_ = 0;
    Result<void> outcome_;     // the first failure of a start or of the removal
    DeviceMaker hold_device_;  // for a new keeper
    BlockServer::Tally before_write_out_;
    std::optional<BlockServer::Tally> after_write_out_;  // once a gentle stop has passed that
    std::string refusal_;
    std::string kernel_complaint_;  // about writing out
    std::string gave_up_because_;
    Completion on_started_;
    std::vector<Completion> on_stopped_;
    std::vector<std::function<void()>> due_completions_;
    std::unique_ptr<BlockServer> server_;
    std::unique_ptr<HelperProcess> helper_;
    Timer resume_timer_;
    Timer size_timer_;
    Deferred deliver_completions_;
};

}  // namespace twinpath::exports
