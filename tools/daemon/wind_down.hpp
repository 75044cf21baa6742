#pragma once

#include "tools/daemon/served_disk.hpp"
#include "tools/export/block/kernel_disk.hpp"

namespace twinpath::daemon {

// One attempt to get all of a disk's data to the target, and its kernel disk removed. It decides
// how long each step may wait. One call is under way at a time, and poll() moves it on.
class WindDown : Pinned {
public:
    struct Subject {
        ServedDisk* disk = nullptr;                  // null for an export that still waits for it
        exports::KernelDisk* kernel_disk = nullptr;  // may be null
        bool disk_stays = false;                     // in service, for NBD or a later export
    };

    WindDown(Scheduler& scheduler, Subject subject);

    // The steps of a gentle stop, in order. Each may refuse, with Errc::in_use.
    void check();
    void write_out();
    void release();
    // After write_out(), in place of release().
    void resume();
    // Removes the kernel's disk, cleanly if it can.
    void release_by_force();

    // The user has lost patience: what can be refused is, and the rest waits less.
    void hurry(std::string reason) { hurried_because_ = std::move(reason); }

    // Empty while a call is under way. An error of a release, other than a refusal, says what may
    // be lost.
    const std::optional<Result<void>>& poll();

private:
    enum class Step {
        none,
        checking,  // that a flush works
        writing_out,
        resuming,
        releasing,
        forcing,
        draining,  // what is in flight
        flushing,  // what is left
        giving_up_claim,
    };

    void begin(Step step);
    void end(const Result<void>& result);
    exports::KernelDisk::Completion into_kernel_outcome();
    bool advance();
    bool advance_kernel_disk();
    void on_released(const Result<void>& released);
    std::optional<Result<void>> poll_flush();
    std::optional<Result<void>> poll_drain();
    void conclude();
    bool may_hold_unwritten_data() const;
    std::optional<std::string> reason_to_give_up();

    Scheduler& scheduler_;
    ServedDisk* disk_;
    exports::KernelDisk* kernel_disk_;
    bool disk_stays_;
    Instant began_;
    Instant step_began_;
    Step step_ = Step::none;
    bool is_forced_ = false;
    bool has_sent_flush_ = false;  // in this step
    std::optional<std::string> hurried_because_;
    std::optional<Result<void>> kernel_outcome_;
    Result<void> released_;
    Result<void> flushed_;
    std::optional<Result<void>> outcome_ = Result<void>{};
};

}  // namespace twinpath::daemon
