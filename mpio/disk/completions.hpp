#pragma once

#include <functional>

#include "mpio/disk/block_device.hpp"
#include "mpio/disk/latency_histogram.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::mpio {

// Hands requests back to their owners, outside the call that ended them, and keeps the count.
class Completions : Pinned {
public:
    using Watcher = std::function<void(const Request&)>;

    explicit Completions(Scheduler& scheduler)
        : scheduler_(scheduler), deliver_(scheduler, [this] { deliver(); }) {}

    size_t outstanding() const { return outstanding_; }
    uint64_t failures() const { return failures_; }
    const LatencyHistogram& latency() const { return latency_; }
    void watch(Watcher watcher) { watcher_ = std::move(watcher); }

    void note_submitted() { ++outstanding_; }
    // The request's status is in its `progress`.
    void add(Request& request);
    // Those that have been added so far, now.
    void deliver();

private:
    Scheduler& scheduler_;
    IntrusiveList<Request> completed_;
    size_t outstanding_ = 0;
    uint64_t failures_ = 0;
    LatencyHistogram latency_;
    Watcher watcher_;
    Deferred deliver_;
};

}  // namespace twinpath::mpio
