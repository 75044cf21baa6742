#pragma once

#include <utility>

#include "tools/target/srp/login.hpp"
#include "tools/target/srp/services.hpp"

namespace twinpath::target {

// How many requests the initiator of one channel may send.
class Credits {
public:
    Credits(const Services& services, const Login& login, uint32_t limit)
        : services_(services), login_(login), granted_(limit) {}

    // False if the initiator had none.
    bool spend() {
        if (granted_ == 0) {
            return false;
        }
        --granted_;
        return true;
    }
    void note_request_ended() { ++owed_; }

    // Whether some are owed, and no fault holds them back.
    bool are_due() const {
        const FaultSet& faults = services_.server.faults();
        return owed_ > 0 && (faults.empty() || !faults.starves(login_.port->index()));
    }
    // Those that are due, for a message that is about to be sent.
    int32_t grant() {
        if (!are_due()) {
            return 0;
        }
        granted_ += owed_;
        return static_cast<int32_t>(std::exchange(owed_, 0));
    }

private:
    const Services& services_;
    const Login& login_;
    uint32_t granted_;  // the initiator has no more than these
    uint32_t owed_ = 0;
};

}  // namespace twinpath::target
