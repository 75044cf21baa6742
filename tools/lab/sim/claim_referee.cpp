#include "tools/lab/sim/claim_referee.hpp"

namespace twinpath::sim {
namespace {

Side opposite(Side side) {
    return side == Side::first ? Side::second : Side::first;
}

}  // namespace

std::string_view name_of(Side side) {
    return side == Side::first ? "the first host" : "the second host";
}

void ClaimReferee::fail(Side side, std::string_view what) {
    judge_.fail(Rule::one_writer, fmt::format("{} {}", name_of(side), what));
}

void ClaimReferee::on_staking(Side side, ClaimTerms terms) {
    on_giving_up(side);
    Host& rival = host(opposite(side));
    for (Tenure& earlier : tenures_) {
        earlier.has_met_rival |= earlier.side != side;
        earlier.is_locked_out &= !terms.takes_over;
    }
    rival.may_lose_key |= terms.takes_over;
    host(side).may_have_key = true;
    host(side).latest_tenure = tenures_.size();
    tenures_.push_back({.side = side,
                        .terms = terms,
                        .began = scheduler_.now(),
                        .has_met_rival = rival.may_have_key});
}

void ClaimReferee::on_staked(Side side) {
    Tenure& winner = latest(side);
    winner.won_at = scheduler_.now();
    if (is_reserved_by_user_ && !winner.terms.is_shared) {
        fail(side, "got the disk for itself, though a user has reserved it");
    }
    for (Tenure& other : tenures_) {
        if (!other.won_at || other.deposed_at || !winner.excludes(other)) {
            continue;
        }
        if (!other.is_over && !host(other.side).may_lose_key && !host(side).may_lose_key) {
            fail(side, "got the disk without taking it over, while the other host had it");
        }
        // Of two stakes that overlap, the one that is answered last need not be the one that holds.
        if (*other.won_at < winner.began) {
            const Tenure& reply = latest(other.side);
            const bool is_contested =
                reply.terms.takes_over && reply.won_at.value_or(Instant::max()) >= winner.began;
            other.deposed_at = scheduler_.now();
            other.is_locked_out = !winner.terms.is_shared && !is_contested;
        }
    }
}

void ClaimReferee::on_refused(Side side) {
    if (!latest(side).has_met_rival && !is_reserved_by_user_) {
        fail(side, "was refused a disk that no other host has");
    }
}

void ClaimReferee::on_giving_up(Side side) {
    for (Tenure& tenure : tenures_) {
        tenure.is_over |= tenure.side == side;
        tenure.is_locked_out &= tenure.side == side;
    }
}

void ClaimReferee::on_given_up(Side side) {
    host(side).may_have_key = host(side).may_lose_key;
}

void ClaimReferee::on_write_refused(Side side) {
    if (!host(side).may_lose_key && !is_reserved_by_user_) {
        fail(side, "may not write a disk that it holds, and that nobody took over");
    }
}

uint32_t ClaimReferee::on_write(Side side) {
    writes_.push_back({host(side).latest_tenure, scheduler_.now()});
    return static_cast<uint32_t>(writes_.size());
}

void ClaimReferee::on_landing(uint32_t write) {
    const Write& landed = writes_.at(write - 1);
    Tenure& writer = tenures_[landed.tenure];
    judge_.trace("store", "write {} of {} lands", write, name_of(writer.side));
    if (is_reserved_by_user_) {
        return fail(writer.side, "got around a user's reservation");
    }
    if (writer.deposed_at) {
        if (writer.is_locked_out || landed.submitted_at > *writer.deposed_at + kTimeToAsk) {
            fail(writer.side, fmt::format("landed write {} after it had lost the disk", write));
        }
        return;
    }
    // This settles which of two overlapping stakes holds.
    writer.has_written = true;
    for (Tenure& other : tenures_) {
        if (other.side != writer.side && other.has_written && !other.deposed_at &&
            !other.terms.is_shared && !writer.terms.is_shared && !writer.is_over) {
            other.deposed_at = scheduler_.now();
        }
    }
}

void ClaimReferee::on_keys_forgotten() {
    for (Host& each : hosts_) {
        each.may_lose_key = true;
    }
}

}  // namespace twinpath::sim
