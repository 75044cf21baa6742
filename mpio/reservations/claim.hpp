#pragma once

#include <set>

#include "mpio/reservations/claim_key.hpp"
#include "mpio/reservations/reservations.hpp"

namespace twinpath::mpio {

// Keeps a disk to one writing host, or to hosts that have all agreed to share it.
//
// A claim is a registered ClaimKey and, unless it is shared, a reservation. Keys and reservations
// that users made are never removed or replaced: where this host has such a key, it stands in for
// the ClaimKey.
class Claim : Pinned {
public:
    using Handler = Reservations::Handler;

    static constexpr ReservationType kType = ReservationType::write_exclusive_registrants_only;

    enum class State { none, staking, held };

    // All that a successor needs.
    struct Record {
        State state = State::none;
        ClaimKey key;
        bool owns_reservation = false;
    };

    Claim(Reservations& reservations, const DiskFence& fence, Record& record)
        : reservations_(reservations), fence_(fence), record_(record) {}

    // Even if another host has taken the disk since: to stake it again would undo that.
    bool is_held() const { return record_.state == State::held; }

    // Errc::in_use if another host has the disk, and Errc::unsupported if the disk has no
    // persistent reservations. `takes_over` fences the hosts whose claims are in the way.
    void stake(const ClaimKey& key, bool takes_over, Handler on_done);
    // The disk must be flushed and idle. Does nothing if there is no claim, or no longer one.
    void give_up(const Handler& on_done);

    // Before the user acquires or releases a reservation, which is theirs from then on.
    // `on_done` may be called from inside this call, as may those of give_up() and the two below.
    void hand_over(ReservationType type, Handler on_done);
    // Before the user registers a key, which would let a host that was thrown out write again.
    void check_not_taken(Handler on_done);
    // After the user has removed this host's key or reservation.
    void renew(Handler on_done);

private:
    void look();
    void take_next_step(const ReservationStatus& status);
    std::optional<ReservationKey> find_rival(const ReservationStatus& status) const;
    std::optional<ReservationKey> find_earlier_claim(const ReservationStatus& status) const;
    std::optional<ReservationKey> find_untried_key(const ReservationStatus& status) const;
    void yield_to_users_reservation(const ReservationStatus& status);
    Handler then_look();
    void finish(const Result<void>& result);

    Reservations& reservations_;
    const DiskFence& fence_;
    Record& record_;
    bool takes_over_ = false;
    std::set<ReservationKey> tried_keys_;
    unsigned steps_left_ = 0;
    Handler on_done_;
};

}  // namespace twinpath::mpio
