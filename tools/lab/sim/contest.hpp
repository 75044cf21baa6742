#pragma once

#include "tools/lab/sim/contender.hpp"
#include "tools/lab/sim/sim_store.hpp"

namespace twinpath::sim {

// A LUN that two hosts want.
class Contest : Pinned {
public:
    static constexpr uint32_t kLun = 3;

    Contest(Scheduler& scheduler, Random& random, Judge& judge, const ContestOptions& options);

    // That the user's key and reservation are as they were.
    void check_users_mark() const;
    // That nothing else is left.
    void check_only_users_mark() const;

    std::shared_ptr<SimStore> store;
    ClaimReferee referee;
    Contender first;
    Contender second;

private:
    Judge& judge_;
    target::ReservationState users_mark_;
};

}  // namespace twinpath::sim
