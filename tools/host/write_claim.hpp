#pragma once

#include "mpio/disk.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::host {

struct ClaimTerms {
    mpio::ClaimKey key;
    bool takes_over = false;
};

// The right to mount a disk for writing: its mpio::Claim, and a lock against the other processes of
// this host, which is all there is where the target has no persistent reservations.
class WriteClaim : Pinned {
public:
    using Handler = std::function<void(const Result<void>&)>;

    explicit WriteClaim(mpio::Disk& disk) : disk_(disk) {}

    // Either handler may be called from inside the call. This must outlive both.
    void stake(const ClaimTerms& terms, Handler on_done);
    // Failing costs no data, so it is only logged.
    void give_up(std::function<void()> on_done);

private:
    Result<void> lock(const std::string& name, bool is_shared);
    Result<void> conclude(const ClaimTerms& terms, const Result<void>& staked);

    mpio::Disk& disk_;
    FileDescriptor locks_;
};

}  // namespace twinpath::host
