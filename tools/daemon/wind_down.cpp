#include "tools/daemon/wind_down.hpp"

#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::daemon {
namespace {

// Refusing costs nothing, so it comes early. Giving up later loses data, so a disk that has a path
// gets as long as a command and its retry may take, unless the user insists.
constexpr Patience kPatienceBeforeRefusing{.without_path = 2s, .with_path = 10s};
constexpr Patience kFinalPatience{.without_path = 5s, .with_path = 60s};
constexpr Patience kPatienceWhenHurried{.without_path = 0s, .with_path = 5s};
constexpr Duration kLongestRefusableStage = 8min;  // less than 'twinpath detach' waits
// Long enough to fence a path that turns out to be dead.
constexpr Duration kClaimPatience = 5s;
constexpr Duration kTimeToMendTarget = 2min;

bool is_refusal(const Result<void>& result) {
    return !result && result.error().code == Errc::in_use;
}

}  // namespace

WindDown::WindDown(Scheduler& scheduler, Subject subject)
    : scheduler_(scheduler),
      disk_(subject.disk),
      kernel_disk_(subject.kernel_disk),
      disk_stays_(subject.disk_stays),
      began_(scheduler.now()) {}

// The kernel drops a dirty page whose write fails. So it is asked to write only once a flush has
// shown that the disk works, and those writes wait, past a refusal, for the target to be mended.
void WindDown::check() {
    if (disk_ == nullptr) {
        return write_out();  // which refuses
    }
    disk_->disk.persevere_until(scheduler_.now() + kTimeToMendTarget);
    begin(Step::checking);
    if (const Result<void> reachable = disk_->drain.refuse_without_path(may_hold_unwritten_data());
        !reachable) {
        end(reachable);
    }
}

void WindDown::write_out() {
    if (kernel_disk_ != nullptr) {
        begin(Step::writing_out);
        kernel_disk_->write_out(into_kernel_outcome());
    }
}

void WindDown::resume() {
    end({});
    if (kernel_disk_ != nullptr) {
        begin(Step::resuming);
        kernel_disk_->resume(into_kernel_outcome());
    }
}

void WindDown::release() {
    if (kernel_disk_ == nullptr) {
        return on_released({});
    }
    begin(Step::releasing);
    kernel_disk_->stop(false, into_kernel_outcome());
}

void WindDown::release_by_force() {
    is_forced_ = true;
    if (disk_ != nullptr) {
        disk_->disk.persevere_until({});
    }
    release();
}

void WindDown::begin(Step step) {
    const bool goes_on_waiting =
        step == Step::forcing ||
        (step == Step::draining && step_ != Step::none && disk_->disk.requests_in_flight() > 0);
    if (disk_ != nullptr && !goes_on_waiting) {
        disk_->drain.restart_clocks();
    }
    step_ = step;
    step_began_ = scheduler_.now();
    has_sent_flush_ = false;
    kernel_outcome_.reset();
    outcome_.reset();
}

void WindDown::end(const Result<void>& result) {
    step_ = Step::none;
    outcome_ = result;
}

exports::KernelDisk::Completion WindDown::into_kernel_outcome() {
    return [this](const Result<void>& result) { kernel_outcome_ = result; };
}

const std::optional<Result<void>>& WindDown::poll() {
    while (advance()) {
    }
    return outcome_;
}

// Returns whether a step has ended.
bool WindDown::advance() {
    std::optional<Result<void>> result;
    switch (step_) {
        case Step::none:
            return false;
        case Step::checking:
            result = poll_flush();
            if (result) {
                end(*result ? *result
                            : Error{Errc::in_use, result->error().message +
                                                      "; try again once it works, or use "
                                                      "--force to discard what is unwritten"});
            }
            break;
        case Step::writing_out:
        case Step::resuming:
        case Step::releasing:
        case Step::forcing:
            return advance_kernel_disk();
        case Step::draining:
            result = poll_drain();
            if (result) {
                flushed_ = *result;
                // Even behind a request that is stuck, a flush may save those that have completed.
                if (flushed_ || disk_->drain.has_path()) {
                    begin(Step::flushing);
                } else {
                    conclude();
                }
            }
            break;
        case Step::flushing:
            result = poll_flush();
            if (result) {
                flushed_ = flushed_ ? *result : flushed_;
                conclude();
            }
            break;
        case Step::giving_up_claim:
            if (!disk_->claim.is_worth_waiting_for() || hurried_because_ ||
                scheduler_.now() - step_began_ >= kClaimPatience) {
                disk_->claim.unlock();
                end(released_ ? flushed_ : released_);
            }
            break;
    }
    return result.has_value();
}

bool WindDown::advance_kernel_disk() {
    if (!kernel_outcome_) {
        if (const auto reason = disk_ != nullptr ? reason_to_give_up() : std::nullopt) {
            kernel_disk_->give_up(*reason);
        }
        return false;
    }
    const Result<void> outcome = *kernel_outcome_;
    if (is_refusal(outcome) && is_forced_) {
        begin(Step::forcing);
        kernel_disk_->stop(true, into_kernel_outcome());
    } else if (is_refusal(outcome)) {
        end(outcome);
    } else if (step_ == Step::writing_out || step_ == Step::resuming) {
        // A write-out that finds the device gone ends the kernel disk there and then.
        released_ = released_ ? outcome : released_;
        end({});
    } else {
        on_released(outcome);
    }
    return true;
}

void WindDown::on_released(const Result<void>& released) {
    released_ = released_ ? released : released_;
    if (disk_ == nullptr) {
        return end(released_);
    }
    begin(Step::draining);
}

std::optional<Result<void>> WindDown::poll_drain() {
    if (disk_->disk.requests_in_flight() == 0) {
        return Result<void>{};
    }
    const std::optional<std::string> reason = reason_to_give_up();
    return reason ? std::optional<Result<void>>(Error{Errc::timed_out, *reason}) : std::nullopt;
}

std::optional<Result<void>> WindDown::poll_flush() {
    DiskDrain& drain = disk_->drain;
    // One may be left from an attempt that was refused.
    if (drain.is_flushing()) {
        const std::optional<std::string> reason = reason_to_give_up();
        return reason ? std::optional<Result<void>>(Error{Errc::timed_out, *reason}) : std::nullopt;
    }
    if (has_sent_flush_) {
        return drain.flush_outcome();
    }
    if (!may_hold_unwritten_data()) {
        return Result<void>{};
    }
    has_sent_flush_ = true;
    // Else a later export of the disk would start with a loss that the user has heard of.
    drain.start_flush(disk_stays_ && !released_);
    return std::nullopt;
}

void WindDown::conclude() {
    if (!flushed_ && is_forced_) {
        flushed_ = Error{
            Errc::io_error,
            fmt::format("stopped with I/O that the target has not confirmed: {}; check the data",
                        flushed_.error().message)};
    } else if (!flushed_) {
        if (released_) {
            log::warning(
                "all data was flushed, but the next mount may have a journal to replay: {}",
                flushed_.error().message);
        }
        flushed_ = {};
    }
    if (disk_stays_) {
        disk_->disk.persevere_until({});
    }
    begin(Step::giving_up_claim);
    disk_->claim.give_up();
}

bool WindDown::may_hold_unwritten_data() const {
    const bool has_users = kernel_disk_ != nullptr && kernel_disk_->is_established();
    return disk_->disk.has_unflushed_writes() || (has_users && !disk_->disk.geometry().read_only);
}

std::optional<std::string> WindDown::reason_to_give_up() {
    const bool can_refuse =
        !is_forced_ &&
        (step_ == Step::checking || (kernel_disk_ != nullptr && kernel_disk_->can_refuse()));
    if (!can_refuse) {
        return disk_->drain.stall(hurried_because_ ? kPatienceWhenHurried : kFinalPatience);
    }
    if (hurried_because_) {
        return hurried_because_;
    }
    if (scheduler_.now() - began_ >= kLongestRefusableStage) {
        return "data is still being written out after " + format_duration(kLongestRefusableStage);
    }
    return disk_->drain.stall(kPatienceBeforeRefusing);
}

}  // namespace twinpath::daemon
