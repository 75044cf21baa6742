#pragma once

#include "tools/lab/fault.hpp"
#include "tools/lab/target_client.hpp"

namespace twinpath::lab {

// Finds out from the target's status whether a hold-write or a lose-write has met a write.
class StrikeWatch : Pinned {
public:
    // It shares the client with the faults, so that its questions keep their place among them.
    StrikeWatch(EventLoop& loop, TargetClient& client);

    // Call it just before any fault of the target is carried out.
    void prepare_for(const Fault& fault);
    // Call it when the target has taken a fault that waits for a write.
    void watch(const Fault& fault, std::function<void()> on_strike);
    // Looks now. is_looking() until the answer has come.
    void look();
    bool is_looking() const { return questions_ > 0; }

private:
    struct Counts {
        size_t holds = 0;  // that wait for a write, or hold one
        size_t held = 0;
        size_t losses_to_come = 0;
        uint64_t lost = 0;
    };

    struct Watched {
        bool is_hold = false;
        size_t count = 0;
        Counts before;
        // Until then, a hold that is gone has held a write, which a fence or an abort ended.
        Instant lasts_until;
        std::function<void()> on_strike;
    };

    void ask(bool then_holds_end);
    void take_status(const std::string& status);

    EventLoop& loop_;
    TargetClient& client_;
    Counts latest_;
    Instant prepared_at_;
    std::vector<Watched> watched_;
    size_t questions_ = 0;
    Timer next_look_;
};

}  // namespace twinpath::lab
