#pragma once

#include <csignal>

#include "transport/io/pinned.hpp"

namespace twinpath {

// Blocks all signals in this thread while it exists. A thread that is started meanwhile inherits
// the mask, so no signal can reach that one even as it starts.
class BlockedSignals : Pinned {
public:
    BlockedSignals() {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

}  // namespace twinpath
