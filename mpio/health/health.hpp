#pragma once

#include "initiator/path.hpp"
#include "mpio/options.hpp"
#include "transport/io/events.hpp"

namespace twinpath::mpio {

// A path, and what the multipath layer thinks of it.
struct MonitoredPath {
    bool is_held_out(Instant now) const { return now < held_out_until; }
    bool answers() const { return path->is_active() && !silence; }

    // Present while the path is suspect. Time in which this process was stalled is left out.
    struct Silence {
        Instant began;
        Instant asked_others_at;
        Duration total{};
        Duration since_asking{};
        Duration witnessed{};  // during which another path was shown to work
    };

    // Retransmissions, counted in windows of time.
    struct Loss {
        Instant window_began;
        uint64_t messages_before = 0;
        uint64_t retransmissions_before = 0;
        double per_message = 0;    // in the last window
        unsigned bad_windows = 0;  // in a row
    };

    std::unique_ptr<initiator::Path> path;
    PathSettings settings;
    std::optional<Silence> silence;
    Loss loss;

    uint64_t failures = 0;
    Instant state_since;
    bool awaits_failback = false;
    Instant held_out_until;
    Duration flap_penalty{};
};

using MonitoredPaths = std::vector<std::unique_ptr<MonitoredPath>>;

// Tells a dead path from a stalled target or host: only the first is silent while others answer.
class HealthMonitor : Pinned {
public:
    HealthMonitor(Scheduler& scheduler, events::Sink& events, const Options& options,
                  const MonitoredPaths& paths);

    // Looks at the paths until none is busy or silent.
    void watch();

    void note_down(MonitoredPath& path) const;
    void note_scanned(MonitoredPath& path) const;

    Duration path_timeout(const initiator::Path& path) const;

private:
    void tick();
    void judge(MonitoredPath& monitored, Duration elapsed);
    void measure_loss(MonitoredPath& monitored) const;
    bool has_much_better_sibling(const MonitoredPath& monitored) const;
    bool others_answered_since(const initiator::Path& path, Instant instant) const;
    Duration stall_timeout() const;

    Scheduler& scheduler_;
    events::Sink& events_;
    const Options& options_;
    const MonitoredPaths& paths_;
    Timer tick_;
    Instant last_tick_;
};

}  // namespace twinpath::mpio
