#pragma once

#include <deque>
#include <span>
#include <vector>

#include "transport/io/events.hpp"
#include "transport/io/time.hpp"

namespace twinpath::host {

struct Event {
    uint64_t sequence = 0;  // from 1
    Instant at;             // on the clock of every EventLoop, CLOCK_MONOTONIC
    std::chrono::system_clock::time_point time;
    events::Kind kind;
    events::Subject subject;
    std::string message;
};

// The latest events of one stack, and how many there have been.
class EventHistory final : public events::Sink {
public:
    // So that a flood of one kind pushes out no other.
    static constexpr size_t kKeptOfEachKind = 256;

    struct Tally {
        std::string_view kind;
        uint64_t count = 0;
        std::deque<Event> kept;
    };

    // The kinds of these layers, and kAdmin, have a tally from the start.
    EventHistory(std::initializer_list<std::span<const events::Kind>> layers);

    uint64_t last_sequence() const { return last_sequence_; }
    // Those still kept that came after `sequence`, oldest first.
    std::vector<Event> since(uint64_t sequence) const;
    const std::deque<Tally>& tallies() const { return tallies_; }

private:
    void keep(const events::Kind& kind, const events::Subject& subject,
              const std::string& message) override;
    Tally& tally_of(const events::Kind& kind);

    uint64_t last_sequence_ = 0;
    std::deque<Tally> tallies_;
};

}  // namespace twinpath::host
