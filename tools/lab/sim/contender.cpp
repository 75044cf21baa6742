#include "tools/lab/sim/contender.hpp"

#include "tools/lab/sim/draw.hpp"
#include "tools/lab/sim/extent_model.hpp"
#include "tools/lab/sim/workload.hpp"

namespace twinpath::sim {
namespace {

constexpr size_t kMaxAccessesAtOnce = 4;

}  // namespace

Contender::Contender(Scheduler& scheduler, Random& random, Judge& judge, ClaimReferee& referee,
                     Side side, const ContestOptions& options)
    : random_(random),
      judge_(judge),
      referee_(referee),
      side_(side),
      options_(options),
      pause_(scheduler, [this] { take_random_step(); }) {
    while (accesses_.size() < kMaxAccessesAtOnce) {
        accesses_.emplace_back(*this);
    }
}

void Contender::attach(mpio::Disk& disk, const IpAddress& address) {
    disk_ = &disk;
    key_ = mpio::ClaimKey::of(address, {}, false);
    state_ = State::free;
    pause_.arm_after(0s);
}

void Contender::detach() {
    disk_ = nullptr;
    state_ = State::absent;
    accesses_out_ = 0;
}

void Contender::roam() {
    is_roaming_ = true;
    pause_.arm_after(0s);
}

void Contender::take_random_step() {
    if (is_roaming_ && state_ == State::free) {
        const bool is_shared = random_.chance(options_.chance_of_sharing);
        stake({is_shared, random_.chance(options_.chance_of_taking_over)});
    } else if (is_roaming_ && state_ == State::holding) {
        random_.chance(0.25) ? give_up() : write();
    }
}

void Contender::begin_step(std::string_view what) {
    judge_.trace("claim", "{} {}", name_of(side_), what);
    state_ = State::busy;
    failure_.clear();
}

void Contender::end_step(State next) {
    judge_.trace("claim", "{}: {}", name_of(side_), failure_.empty() ? "ok" : failure_);
    state_ = next;
    pause_.arm_after(up_to(random_, options_.max_pause));
}

void Contender::stake(ClaimTerms terms) {
    // Only a new process changes the terms of a key that it still has.
    if (disk_->reservations().key() == mpio::kNoKey) {
        key_.is_shared = terms.is_shared;
    }
    terms.is_shared = key_.is_shared;
    begin_step(fmt::format("stakes {} claim{}", terms.is_shared ? "a shared" : "an exclusive",
                           terms.takes_over ? ", taking over" : ""));
    referee_.on_staking(side_, terms);
    disk_->claim().stake(key_, terms.takes_over, std::bind_front(&Contender::on_staked, this));
}

void Contender::on_staked(const Result<void>& result) {
    if (state_ == State::absent) {
        return;
    }
    failure_ = result ? "" : result.error().message;
    end_step(result ? State::holding : State::free);
    if (result) {
        referee_.on_staked(side_);
    } else if (result.error().code == Errc::in_use) {
        referee_.on_refused(side_);
    }
}

void Contender::give_up() {
    begin_step("gives its claim up");
    referee_.on_giving_up(side_);
    disk_->claim().give_up(std::bind_front(&Contender::on_given_up, this));
}

void Contender::on_given_up(const Result<void>& result) {
    if (state_ == State::absent) {
        return;
    }
    failure_ = result ? "" : result.error().message;
    end_step(State::free);
    if (result) {
        referee_.on_given_up(side_);
    }
}

// A read that goes ahead may take the one answer that tells of a preemption.
void Contender::write() {
    begin_step("writes");
    accesses_out_ = 1 + random_.below(accesses_.size());
    for (size_t index = 0; index < accesses_out_; ++index) {
        Access& access = accesses_[index];
        const bool reads = index + 1 < accesses_out_ && random_.chance(0.3);
        access.operation = reads ? mpio::Operation::read : mpio::Operation::write;
        access.offset = kDiskSize - (index + 1) * kBlockSize;
        access.length = kBlockSize;
        access.buffer = access.data.data();
        if (!reads) {
            const uint32_t number = referee_.on_write(side_);
            judge_.trace("submit", "write {} of {}", number, name_of(side_));
            stamp(access.data, {.serial = number}, access.offset / kBlockSize);
        }
        disk_->submit(access);
    }
}

void Contender::on_access(const Access& access, mpio::IoStatus status) {
    if (state_ == State::absent) {
        return;
    }
    if (status != mpio::IoStatus::ok) {
        failure_ = fmt::format("a {} ended with '{}'", name_of(access.operation), name_of(status));
    }
    if (status == mpio::IoStatus::reservation_conflict) {
        referee_.on_write_refused(side_);
    }
    if (--accesses_out_ == 0) {
        end_step(State::holding);
    }
}

}  // namespace twinpath::sim
