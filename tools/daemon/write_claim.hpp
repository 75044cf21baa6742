#pragma once

#include "mpio/disk/disk.hpp"
#include "tools/common/parcel.hpp"

namespace twinpath::daemon {

// The right to mount a disk for writing: its mpio::Claim, and a lock against the other processes of
// this host, which is all there is where the target has no persistent reservations. Shut the disk
// down before destroying it.
class WriteClaim : Pinned {
public:
    using Handler = std::function<void(const Result<void>&)>;

    explicit WriteClaim(mpio::Disk& disk) : disk_(disk) {}

    // `on_done` may be called from inside the call.
    void stake(const mpio::ClaimKey& key, bool takes_over, Handler on_done);

    bool is_held() const { return locks_ && (disk_.claim().is_held() || lacks_reservations_); }
    // The locks go with it, so a keeper holds them while no process serves the disk.
    void pack(tools::Parcel& parcel) const;
    void inherit(const tools::Parcel& parcel);

    // Failing costs no data, so it is only logged, at the latest when the disk shuts down.
    void give_up();
    bool is_giving_up() const { return is_giving_up_; }
    bool is_worth_waiting_for() const;
    void unlock();

private:
    Result<void> lock(const std::string& name, bool is_shared);
    Result<void> conclude(bool is_shared, const Result<void>& staked);

    mpio::Disk& disk_;
    tools::SharedDescriptor locks_;
    bool lacks_reservations_ = false;
    bool is_giving_up_ = false;
};

}  // namespace twinpath::daemon
