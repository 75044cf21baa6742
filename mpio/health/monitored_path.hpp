#pragma once

#include "initiator/path.hpp"
#include "mpio/options.hpp"
#include "transport/verbs/connection_query.hpp"

namespace twinpath::mpio {

// Through which portals of its target a path's connection has been shown to be drainable.
enum class DrainReach { unchecked, nowhere, own_portal, all_portals };

// A path, and what the multipath layer thinks of it.
struct MonitoredPath {
    bool is_held_out(Instant now) const { return now < held_out_until; }
    bool answers() const { return path->is_active() && !is_suspect; }
    bool shares_target_with(const MonitoredPath& other) const;

    // Present while an answer is overdue. Time in which this process was stalled is left out.
    struct Silence {
        Instant began;
        Duration total{};

        // In each round this path sends again in vain, and another one gets an answer.
        unsigned rounds = 0;
        Instant round_began;
        Duration round_time{};

        // What the portal's connection manager says meanwhile.
        std::unique_ptr<verbs::ConnectionQuery> query;
        Duration next_query{};  // as a value of `total`
        bool has_portal_answered = false;
        Duration portal_time{};  // for which it has been answering
        bool is_forgotten = false;
    };

    // The longest silence that the path has come out of lately.
    struct Recovery {
        unsigned rounds = 0;
        Instant at;
    };

    // Counted in windows of time.
    struct Loss {
        Instant window_began;
        uint64_t packets_before = 0;
        uint64_t gaps_before = 0;
        uint64_t silences = 0;     // in this window, that only this path had
        double per_packet = 0;     // in the last window
        unsigned bad_windows = 0;  // in a row
    };

    std::unique_ptr<initiator::Path> path;
    PathSettings settings;
    DrainReach drain = DrainReach::unchecked;

    // The path timeout, however near the path is.
    Duration least_timeout = 1s;
    std::optional<Silence> silence;
    bool is_suspect = false;
    Recovery worst_recovery;
    Loss loss;

    uint64_t failures = 0;
    Instant state_since;
    bool awaits_failback = false;
    Instant held_out_until;
    Duration flap_penalty{};
};

using MonitoredPaths = std::vector<std::unique_ptr<MonitoredPath>>;

inline bool MonitoredPath::shares_target_with(const MonitoredPath& other) const {
    if (&other == this) {
        return false;
    }
    if (path->login().nexus.target.guid == other.path->login().nexus.target.guid) {
        return true;
    }
    return !path->luns().empty() && !other.path->luns().empty() &&
           path->luns().front().wwid == other.path->luns().front().wwid;
}

}  // namespace twinpath::mpio
