#pragma once

#include "mpio/disk/path_roster.hpp"

namespace twinpath::mpio {

// Keeps asking the ports that do not serve a disk at their best, and activates a standby port when
// no other is left.
class PortPoll : Pinned {
public:
    PortPoll(Scheduler& scheduler, const PathRoster& roster)
        : scheduler_(scheduler), roster_(roster), timer_(scheduler, [this] { ask_ports(); }) {}

    // Each answer changes the roster, so calling this on every change keeps the poll going.
    void ask_later();

private:
    void ask_ports();
    DiskPath* path_to_activate();

    Scheduler& scheduler_;
    const PathRoster& roster_;
    size_t activations_ = 0;
    Timer timer_;
};

}  // namespace twinpath::mpio
