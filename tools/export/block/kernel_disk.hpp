#pragma once

#include <vector>

#include "tools/export/block/device_record.hpp"
#include "tools/export/block/helpers.hpp"
#include "tools/export/block/loss_account.hpp"

namespace twinpath::exports {

// A disk that the event loop serves to the kernel: a ublk device or a loop device over a FUSE
// file, mounted if the options say so, or else the FUSE file alone or under fuse2fs.
//
// Only helper processes touch the device and the mount. A thread of ours that waited on them would
// survive SIGKILL, keep the server's descriptor open and so wait for ever. For the same reason the
// rest of this process must not use them.
class KernelDisk : Pinned {
public:
    using Options = KernelDiskOptions;
    // Never called from inside the call that it is given to. It may destroy a KernelDisk that has
    // stopped.
    using Completion = std::function<void(Result<void>)>;
    // Called whenever record(), is_established() or has_stopped() has changed.
    using Observer = std::function<void()>;

    // Locks the runtime directory.
    static Result<std::unique_ptr<KernelDisk>> create(EventLoop& loop, Options options,
                                                      Observer observer);
    // The kernel's requests wait until start().
    static std::unique_ptr<KernelDisk> inherit(EventLoop& loop, DeviceRecord record,
                                               Observer observer);

    // Without a stop, it leaves everything to whoever holds the record.
    ~KernelDisk();

    // Call it once. The disk outlives the KernelDisk. A start that fails leaves nothing behind.
    void start(ExportedDisk& disk, Completion on_done);

    const DeviceRecord& record() const { return record_; }
    // Whether a successor could go on with it.
    bool is_established() const { return is_established_; }
    bool has_stopped() const { return state_ == State::stopped; }
    // "/dev/ublkbN" or "/dev/loopN" from a successful start until it is removed, else empty.
    const std::string& device_path() const { return record_.device; }

    // For a mount that somebody has taken away. It formats nothing.
    void mount_again(Completion on_done);

    // The first half of a gentle stop. It refuses, with Errc::in_use, unless nobody uses the disk
    // and all cached data has been written; all then stays in service. Otherwise a mount is hidden
    // until stop() or resume(). It waits for the disk until give_up().
    void write_out(Completion on_done);
    void resume(Completion on_done);

    // Writes out cached data, unmounts and removes the device. Without `force` it refuses as
    // write_out() does. With `force` it overtakes a start or a stop in progress. Any other error
    // comes once all is removed, and says what may be lost.
    void stop(bool force, Completion on_done);

    // Whether the stop in progress can still be called off.
    bool can_refuse() const { return state_ == State::writing_out; }
    // Ends a stop's wait for the disk: by a refusal if it can, and else by failing all I/O.
    void give_up(const std::string& reason);

    // Before a hand-over: takes no more of the kernel's requests, for good.
    void wind_up();
    bool is_idle() const { return helpers_.empty() && (!server_ || server_->is_idle()); }

private:
    enum class State {
        created,
        inherited,
        recovering,  // ublk has yet to notice that the last server has gone
        preparing,   // a helper clears what killed processes left, and gets what a server needs
        attaching,   // it sets the device up
        running,
        writing_out,   // a helper writes out cached data, or refuses
        interrupting,  // it has been told to resume, and has yet to leave off writing out
        resuming,      // it puts the mount back
        written_out,   // it waits to be told what comes next
        releasing,     // it unmounts and closes the device, or finds one more user
        dismissing,    // all helpers have been killed
        removing,      // a last helper removes whatever remains
        stopped,
    };

    KernelDisk(EventLoop& loop, State state, DeviceRecord record, Observer observer);

    void take_over();
    void on_prepared(const tools::Parcel& reply);
    void on_ready();
    void follow_size();

    void stop_gently();
    void start_write_out();
    void on_written_out(const Result<tools::Parcel>& reply);
    void release();
    void call_off_stop(State state, const std::string& reason);
    void return_to_service(const std::string& refusal);

    void on_helper_reply(const Result<tools::Parcel>& reply);
    void on_step_ended();
    bool is_serving() const { return server_ && server_->is_connected(); }
    void set_established(bool is_established);
    void fail(const Error& error);
    void tear_down();
    void remove_remains();
    void finish();
    void complete(Completion on_done, const Result<void>& result);
    void complete_stops(const Result<void>& result);

    EventLoop& loop_;
    State state_;
    DeviceRecord record_;
    Observer observer_;
    bool is_established_;
    bool has_had_users_;
    ExportedDisk* disk_ = nullptr;
    Result<void> outcome_;  // the first failure of a start or of the removal
    LossAccount losses_;
    bool releases_at_once_ = false;  // once it is written out
    unsigned helpers_lost_ = 0;      // by the stop in progress
    std::string refusal_;
    Instant recovery_deadline_;
    Completion on_started_;
    std::vector<Completion> on_stopped_;
    std::vector<std::function<void()>> due_completions_;
    std::unique_ptr<BlockServer> server_;
    Helpers helpers_;
    Timer recovery_timer_;
    Timer resume_timer_;
    Timer size_timer_;
    Deferred deliver_completions_;
};

}  // namespace twinpath::exports
