#pragma once

#include "mpio/health/monitored_path.hpp"
#include "transport/io/events.hpp"

namespace twinpath::mpio {

// Tells a dead path from a stalled target or host: only the first is silent while others answer.
// It counts rounds and not time, so a busy machine slows the verdict instead of falsifying it.
class SilenceJudge : Pinned {
public:
    SilenceJudge(Scheduler& scheduler, events::Sink& events, const Options& options,
                 const MonitoredPaths& paths)
        : scheduler_(scheduler), events_(events), options_(options), paths_(paths) {}

    // Returns why an active path must fail, if it must. `elapsed` has passed since the last call.
    std::optional<Error> judge(MonitoredPath& monitored, Duration elapsed);

    // Depends on how the path can be fenced, and on who serves its siblings.
    Duration least_timeout_for(const MonitoredPath& monitored) const;
    Duration path_timeout(const MonitoredPath& monitored, Duration round_trip) const;

private:
    void end_silence(MonitoredPath& monitored);
    void play_round(MonitoredPath& monitored, Duration length);
    void start_round(MonitoredPath& monitored);
    unsigned rounds_to_fail(const MonitoredPath& monitored) const;
    Duration stall_timeout() const;

    Scheduler& scheduler_;
    events::Sink& events_;
    const Options& options_;
    const MonitoredPaths& paths_;
};

}  // namespace twinpath::mpio
