#pragma once

#include "mpio/health/silence_judge.hpp"

namespace twinpath::mpio {

// Watches the paths that are in use. It fails those that are silent or move no data, and holds out
// those that flap or lose packets.
class HealthMonitor : Pinned {
public:
    HealthMonitor(Scheduler& scheduler, events::Sink& events, const Options& options,
                  const MonitoredPaths& paths);

    // Looks at the paths until none is busy or silent.
    void watch();

    void note_down(MonitoredPath& path) const;
    void note_scanned(MonitoredPath& path) const;
    // Call when a path has been scanned, or its DrainReach has changed.
    void review_timeouts() const;

    // Of an active path.
    Duration path_timeout(const MonitoredPath& monitored) const;

private:
    void tick();
    void examine(MonitoredPath& monitored, Duration elapsed);
    Duration time_to_next_look(const MonitoredPath& monitored) const;
    bool is_stuck(const MonitoredPath& monitored, const verbs::QueuePairStatus& status) const;
    void measure_loss(MonitoredPath& monitored, const verbs::QueuePairStatus& status) const;

    Scheduler& scheduler_;
    events::Sink& events_;
    const Options& options_;
    const MonitoredPaths& paths_;
    SilenceJudge silences_;
    Timer tick_;
    Instant last_tick_;
};

}  // namespace twinpath::mpio
