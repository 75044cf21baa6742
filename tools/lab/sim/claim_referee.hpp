#pragma once

#include <array>
#include <vector>

#include "tools/lab/sim/judge.hpp"

namespace twinpath::sim {

enum class Side { first, second };

struct ClaimTerms {
    bool is_shared = false;
    bool takes_over = false;
};

// Knows which of two hosts may write a disk, from what their claims were told and from nothing
// that is on the disk.
class ClaimReferee : Pinned {
public:
    // Where nothing is reserved, a target refuses only the one command that it answers with the
    // news of a preemption. So a host may land a write that it makes before it has to ask.
    static constexpr Duration kTimeToAsk = 100ms;

    ClaimReferee(const Scheduler& scheduler, Judge& judge, bool is_reserved_by_user)
        : scheduler_(scheduler), judge_(judge), is_reserved_by_user_(is_reserved_by_user) {}

    // These are about the latest stake of that host.
    void on_staking(Side side, ClaimTerms terms);
    void on_staked(Side side);
    void on_refused(Side side);
    void on_giving_up(Side side);
    void on_given_up(Side side);
    void on_write_refused(Side side);
    // Returns the number by which on_landing() knows the write.
    uint32_t on_write(Side side);

    void on_landing(uint32_t write);
    void on_keys_forgotten();

private:
    // One stake, and all that follows from it.
    struct Tenure {
        bool excludes(const Tenure& other) const {
            return side != other.side && !(terms.is_shared && other.terms.is_shared);
        }

        Side side{};
        ClaimTerms terms;
        Instant began;
        bool has_met_rival = false;
        std::optional<Instant> won_at;
        bool has_written = false;
        bool is_over = false;  // by its own host's doing; a crash leaves the claim in place
        std::optional<Instant> deposed_at;
        bool is_locked_out = false;  // by a reservation that has stood ever since
    };

    struct Host {
        size_t latest_tenure = 0;
        bool may_have_key = false;
        bool may_lose_key = false;  // to a take-over, which may act late, or to a forgetful target
    };

    struct Write {
        size_t tenure = 0;
        Instant submitted_at;
    };

    Host& host(Side side) { return hosts_.at(static_cast<size_t>(side)); }
    Tenure& latest(Side side) { return tenures_.at(host(side).latest_tenure); }
    void fail(Side side, std::string_view what);

    const Scheduler& scheduler_;
    Judge& judge_;
    bool is_reserved_by_user_;
    std::array<Host, 2> hosts_;
    std::vector<Tenure> tenures_;
    std::vector<Write> writes_;
};

std::string_view name_of(Side side);

}  // namespace twinpath::sim
