#include "mpio/reservations/claim.hpp"

#include <fmt/core.h>

#include "transport/io/log.hpp"

namespace twinpath::mpio {
namespace {

// A step for each key that a disk can list, and a few of our own.
constexpr unsigned kMaxClaimSteps = 1100;

Error taken_by(ReservationKey key) {
    const ClaimKey rival = *ClaimKey::decode(key);
    return {Errc::in_use,
            fmt::format("{} has it {} (key {:#x}); detach it there, or give --take-over if that "
                        "attach is gone. To write from both, give each --shared",
                        rival.holder(), rival.is_shared ? "with --shared" : "for writing",
                        to_underlying(key))};
}

bool is_users(const ReservationStatus& status) {
    return status.reservation && !ClaimKey::decode(status.reservation->holder);
}

}  // namespace

void Claim::stake(const ClaimKey& key, bool takes_over, Handler on_done) {
    record_.state = State::staking;
    record_.key = key;
    takes_over_ = takes_over;
    record_.owns_reservation = false;
    tried_keys_.clear();
    steps_left_ = kMaxClaimSteps;
    on_done_ = std::move(on_done);
    look();
}

// Other hosts may act at any time, so each step follows from a fresh look at the disk.
void Claim::look() {
    reservations_.read([this](const Result<ReservationStatus>& status) {
        if (record_.state != State::staking) {
            return;
        }
        if (status && steps_left_-- == 0) {
            return finish(Error{Errc::in_use, "its reservations keep changing; try again"});
        }
        status ? take_next_step(*status) : finish(status.error());
    });
}

Claim::Handler Claim::then_look() {
    return [this](const Result<void>& result) {
        if (record_.state == State::staking) {
            // Both errors may mean only that another host has removed our key meanwhile.
            const bool may_pass = result || result.error().code == Errc::permission_denied ||
                                  result.error().code == Errc::invalid_state;
            may_pass ? look() : finish(result);
        }
    };
}

void Claim::take_next_step(const ReservationStatus& status) {
    const std::optional<ReservationKey> rival = find_rival(status);
    if (rival && !takes_over_) {
        return finish(taken_by(*rival));
    }
    if (const std::optional<ReservationKey> untried = find_untried_key(status)) {
        tried_keys_.insert(*untried);
        return reservations_.recognise_key(*untried, then_look());
    }
    const ReservationKey own = reservations_.key();
    const auto is_held_by = [&](ReservationKey key) {
        return status.reservation && status.reservation->holder == key;
    };
    const std::optional<ReservationKey> victim = rival ? rival : find_earlier_claim(status);
    if (victim && own != kNoKey) {
        // Until there is a reservation, the target would admit new writes of a preempted host.
        if (!record_.key.is_shared && !status.reservation) {
            record_.owns_reservation = true;
            return reservations_.reserve(kType, then_look());
        }
        if (rival) {
            log::warning("taking the disk over from {}", ClaimKey::decode(*rival)->holder());
        }
        record_.owns_reservation |= is_held_by(*victim);
        return reservations_.preempt(*victim, kType, true, then_look());
    }
    if (is_users(status) && !(record_.owns_reservation && is_held_by(own))) {
        record_.owns_reservation = false;
        return yield_to_users_reservation(status);
    }
    if (own == kNoKey) {
        return reservations_.register_key(record_.key.encode(), then_look());
    }
    record_.owns_reservation = !record_.key.is_shared;
    if (record_.key.is_shared && status.reservation) {
        return reservations_.release(kType, then_look());
    }
    if (!record_.key.is_shared && !status.reservation) {
        return reservations_.reserve(kType, then_look());
    }
    const auto stranger = std::ranges::find_if(status.keys, [own](ReservationKey listed) {
        return listed != own && !ClaimKey::decode(listed);
    });
    if (stranger != status.keys.end() && !record_.key.is_shared) {
        log::warning(
            "the host with reservation key {:#x} can still write to the disk, though not "
            "mount it; 'twinpath reserve preempt' ends that",
            to_underlying(*stranger));
    }
    finish({});
}

std::optional<ReservationKey> Claim::find_rival(const ReservationStatus& status) const {
    // Of two that have registered at once, the one that gets the reservation wins.
    const bool is_racing =
        !record_.key.is_shared && !takes_over_ && reservations_.key() == record_.key.encode();
    // The keys are read first, and the holder may have registered since.
    std::vector<ReservationKey> keys = status.keys;
    if (status.reservation) {
        keys.push_back(status.reservation->holder);
    }
    for (const ReservationKey listed : keys) {
        const std::optional<ClaimKey> other = ClaimKey::decode(listed);
        if (!other || other->is_of_same_host_as(record_.key) ||
            (other->is_shared && record_.key.is_shared)) {
            continue;
        }
        const bool is_holder = status.reservation && status.reservation->holder == listed;
        if (!is_racing || other->is_shared || is_holder) {
            return listed;
        }
    }
    return std::nullopt;
}

// What a killed process left under other terms, on a path that is down.
std::optional<ReservationKey> Claim::find_earlier_claim(const ReservationStatus& status) const {
    const auto found = std::ranges::find_if(status.keys, [this](ReservationKey listed) {
        const std::optional<ClaimKey> other = ClaimKey::decode(listed);
        return other && other->is_of_same_host_as(record_.key) && listed != reservations_.key();
    });
    return found == status.keys.end() ? std::nullopt : std::optional(*found);
}

// A user may have registered this host earlier, and registering would replace that key.
std::optional<ReservationKey> Claim::find_untried_key(const ReservationStatus& status) const {
    const auto found = std::ranges::find_if(status.keys, [this](ReservationKey listed) {
        return !ClaimKey::decode(listed) && !tried_keys_.contains(listed);
    });
    const bool is_left = found != status.keys.end() && reservations_.key() == kNoKey;
    return is_left ? std::optional(*found) : std::nullopt;
}

// Registering would let this host write where the user's reservation keeps it out.
void Claim::yield_to_users_reservation(const ReservationStatus& status) {
    const ReservationKey own = reservations_.key();
    const ReservationKey holder = status.reservation->holder;
    const auto other = std::ranges::find_if(status.keys, [&](ReservationKey listed) {
        return listed != own && (holder == kNoKey || listed == holder);
    });
    if (other != status.keys.end() && !record_.key.is_shared) {
        return finish(Error{
            Errc::in_use,
            fmt::format("another host has reserved it with key {0:#x}; detach or release it there, "
                        "or give --shared if this host is registered too. If that host is gone, "
                        "attach with only --nbd, and run 'twinpath reserve register 1' and "
                        "'twinpath reserve preempt-abort {0:#x}'",
                        to_underlying(*other))});
    }
    if (ClaimKey::decode(own)) {
        return reservations_.withdraw(then_look());
    }
    finish({});
}

void Claim::finish(const Result<void>& result) {
    const Handler on_done = std::move(on_done_);
    record_.state = result ? State::held : State::none;
    if (result || reservations_.key() != record_.key.encode()) {
        return on_done(result);
    }
    reservations_.withdraw([on_done, result](const Result<void>&) { on_done(result); });
}

void Claim::give_up(const Handler& on_done) {
    if (std::exchange(record_.state, State::none) == State::none) {
        return on_done({});
    }
    // The next host would not know to fence it.
    if (fence_.has_doubt()) {
        return on_done(Error{Errc::in_use, "a write to it is still in doubt"});
    }
    // It waits for a step that is under way.
    reservations_.read([this, on_done](const Result<ReservationStatus>& status) {
        if (!status) {
            on_done(status.error());
        } else if (reservations_.key() == record_.key.encode()) {
            reservations_.withdraw(on_done);
        } else if (record_.owns_reservation && reservations_.key() != kNoKey) {
            reservations_.release(kType, on_done);
        } else {
            on_done({});
        }
    });
}

void Claim::hand_over(ReservationType type, Handler on_done) {
    const bool was_ours =
        record_.state == State::held && std::exchange(record_.owns_reservation, false);
    was_ours&& type != kType ? reservations_.release(kType, std::move(on_done)) : on_done({});
}

void Claim::check_not_taken(Handler on_done) {
    if (record_.state != State::held || !reservations_.has_lost_key()) {
        return on_done({});
    }
    reservations_.read(
        [this, on_done = std::move(on_done)](const Result<ReservationStatus>& status) {
            if (!status) {
                return on_done(status.error());
            }
            const std::optional<ReservationKey> rival = find_rival(*status);
            on_done(rival ? Error{Errc::in_use, ClaimKey::decode(*rival)->holder() +
                                                    " has the disk now; detach it here"}
                          : Result<void>{});
        });
}

void Claim::renew(Handler on_done) {
    record_.state == State::held ? stake(record_.key, false, std::move(on_done)) : on_done({});
}

}  // namespace twinpath::mpio
