#include "tools/daemon/wind_down.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"

namespace twinpath::daemon {
namespace {

// Refusing costs nothing, so it comes early. Giving up later loses data, so a disk that has a path
// gets as long as a command and its retry may take, unless the user insists.
constexpr Patience kPatienceBeforeRefusing{.without_path = 2s, .with_path = 10s};
constexpr Patience kFinalPatience{.without_path = 5s, .with_path = 60s};
constexpr Patience kPatienceWhenInterrupted{.without_path = 0s, .with_path = 5s};
constexpr Duration kLongestRefusableStage = 8min;  // less than 'twinpath detach' waits
constexpr Duration kStallCheckInterval = 10ms;

}  // namespace

WindDown::WindDown(EventLoop& loop, std::list<DiskDrain>& drains, exports::KernelDisk* kernel_disk,
                   std::function<bool()> interrupted)
    : loop_(loop),
      drains_(drains),
      kernel_disk_(kernel_disk),
      interrupted_(std::move(interrupted)),
      began_(loop.now()) {
    std::ranges::for_each(drains_, &DiskDrain::restart_clocks);
}

Result<void> WindDown::refuse_without_path() const {
    for (const DiskDrain& drain : drains_) {
        const bool has_io = drain.disk().requests_in_flight() > 0;
        if (!drain.has_path() && (has_io || may_hold_unwritten_data(drain))) {
            return Error{
                Errc::in_use,
                fmt::format("disk {} {} waiting for a path; restore one, or use --force "
                            "to discard what is unwritten",
                            drain.disk().wwid(), has_io ? "has I/O" : "may have cached data")};
        }
    }
    return {};
}

// The kernel drops a dirty page whose write fails. So it is asked to write only once a flush has
// shown that the disk works.
Result<void> WindDown::release_gently() {
    for (DiskDrain& drain : drains_) {
        drain.restart_clocks();
        if (const Result<void> flushed = flush(drain, Stage::refusable); !flushed) {
            return Error{
                Errc::in_use,
                flushed.error().message +
                    "; try again once it works, or use --force to discard what is unwritten"};
        }
    }
    if (!has_device()) {
        return {};
    }
    drains_.front().restart_clocks();
    return stop_kernel_disk(false, Stage::refusable);
}

Result<void> WindDown::release_by_force() {
    if (kernel_disk_ == nullptr) {
        return {};
    }
    if (has_device()) {
        Result<void> released = stop_kernel_disk(false, Stage::final);
        if (released || released.error().code != Errc::in_use) {
            return released;
        }
    }
    return stop_kernel_disk(true, Stage::final);
}

Result<void> WindDown::flush_for_good() {
    Result<void> first_failure;
    for (DiskDrain& drain : drains_) {
        const auto is_idle = [&] { return drain.disk().requests_in_flight() == 0; };
        if (is_idle()) {
            drain.restart_clocks();
        }
        const Result<void> drained = await(drain, Stage::final, is_idle);
        // Even behind a request that is stuck, a flush may save those that have completed.
        if (!drained && drain.has_path()) {
            drain.restart_clocks();
        }
        const Result<void> flushed = flush(drain, Stage::final);
        if (first_failure) {
            first_failure = drained ? flushed : drained;
        }
    }
    return first_failure;
}

bool WindDown::has_device() const {
    return kernel_disk_ != nullptr && !kernel_disk_->device_path().empty();
}

bool WindDown::may_hold_unwritten_data(const DiskDrain& drain) const {
    return drain.disk().has_unflushed_writes() ||
           (has_device() && &drain == &drains_.front() && !drain.disk().geometry().read_only);
}

Result<void> WindDown::flush(DiskDrain& drain, Stage stage) {
    const auto has_flushed = [&] { return !drain.is_flushing(); };
    TWINPATH_TRY(await(drain, stage, has_flushed));  // for an attempt that was refused
    if (!may_hold_unwritten_data(drain)) {
        return {};
    }
    drain.start_flush();
    TWINPATH_TRY(await(drain, stage, has_flushed));
    return drain.flush_outcome();
}

Result<void> WindDown::await(DiskDrain& drain, Stage stage, const std::function<bool()>& done) {
    while (!loop_.run_until(done, kStallCheckInterval)) {
        if (std::optional<std::string> reason = reason_to_give_up(drain, stage)) {
            return Error{Errc::timed_out, *std::move(reason)};
        }
    }
    return {};
}

Result<void> WindDown::stop_kernel_disk(bool force, Stage stage) {
    std::optional<Result<void>> outcome;
    kernel_disk_->stop(force, [&](Result<void> result) { outcome = std::move(result); });
    while (!loop_.run_until([&] { return outcome.has_value(); }, kStallCheckInterval)) {
        const Stage present = kernel_disk_->can_refuse() ? stage : Stage::final;
        if (const auto reason = reason_to_give_up(drains_.front(), present)) {
            kernel_disk_->give_up(*reason);
        }
    }
    return *outcome;
}

std::optional<std::string> WindDown::reason_to_give_up(DiskDrain& drain, Stage stage) {
    if (stage == Stage::final) {
        return drain.stall(interrupted_() ? kPatienceWhenInterrupted : kFinalPatience);
    }
    if (interrupted_()) {
        return "a signal came first";
    }
    if (loop_.now() - began_ >= kLongestRefusableStage) {
        return "data is still being written out after " + format_duration(kLongestRefusableStage);
    }
    return drain.stall(kPatienceBeforeRefusing);
}

}  // namespace twinpath::daemon
