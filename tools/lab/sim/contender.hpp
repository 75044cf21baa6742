#pragma once

#include "mpio/disk/disk.hpp"
#include "tools/lab/sim/claim_referee.hpp"
#include "transport/io/random.hpp"

namespace twinpath::sim {

struct ContestOptions {
    // What a user of some third host has left on the disk.
    enum class UsersMark { none, key, reservation };

    UsersMark users_mark = UsersMark::none;
    double chance_of_sharing = 0;
    double chance_of_taking_over = 0;
    Duration max_pause{};  // between two steps of a host
};

// One host's use of a disk that another wants too: it stakes a claim, writes, and gives it up.
class Contender : Pinned {
public:
    static constexpr uint32_t kBlockSize = 512;
    static constexpr uint64_t kDiskSize = 8 * kKiB;

    Contender(Scheduler& scheduler, Random& random, Judge& judge, ClaimReferee& referee, Side side,
              const ContestOptions& options);

    void attach(mpio::Disk& disk, const IpAddress& address);
    // Before its host ends.
    void detach();
    const mpio::Disk* disk() const { return disk_; }

    // Takes steps at random from now on, the first at once.
    void roam();
    void rest() { is_roaming_ = false; }

    // One step at a time. The last two need a claim.
    void stake(ClaimTerms terms);
    void write();
    void give_up();
    bool is_busy() const { return state_ == State::busy; }
    // Of the latest step. Empty if it succeeded.
    const std::string& failure() const { return failure_; }

private:
    enum class State { absent, free, busy, holding };

    struct Access final : mpio::Request {
        explicit Access(Contender& contender) : owner(contender) {}
        void on_complete(mpio::IoStatus status) override { owner.on_access(*this, status); }

        Contender& owner;
        std::array<std::byte, kBlockSize> data{};
    };

    void take_random_step();
    void on_staked(const Result<void>& result);
    void on_given_up(const Result<void>& result);
    void on_access(const Access& access, mpio::IoStatus status);
    void begin_step(std::string_view what);
    void end_step(State next);

    Random& random_;
    Judge& judge_;
    ClaimReferee& referee_;
    Side side_;
    ContestOptions options_;
    mpio::Disk* disk_ = nullptr;
    mpio::ClaimKey key_;
    State state_ = State::absent;
    bool is_roaming_ = false;
    std::string failure_;
    std::deque<Access> accesses_;
    size_t accesses_out_ = 0;
    Timer pause_;
};

}  // namespace twinpath::sim
