#pragma once

#include <future>
#include <string>

#include "tools/export/helper/releasable.hpp"
#include "transport/io/time.hpp"

namespace twinpath::exports {

// Nothing interrupts a sync, so it has a thread, and only the wait for it can be given up.
class BackgroundSync {
public:
    // `sync` gives an errno. `name` is for the complaint.
    template <typename Sync, typename... Arguments>
    void start(std::string name, Sync sync, Arguments... arguments) {
        name_ = std::move(name);
        outcome_ = std::async(std::launch::async, sync, std::move(arguments)...);
    }

    Result<void> await(const Releasable::Interrupted& interrupted) {
        if (!outcome_.valid()) {
            return {};
        }
        while (outcome_.wait_for(kInterruptionCheckInterval) != std::future_status::ready) {
            if (interrupted()) {
                return Error{Errc::timed_out, "the cached data is still being written out"};
            }
        }
        if (const int cause = outcome_.get(); cause != 0) {
            complain(cause, "cannot write out " + name_);
        }
        return {};
    }

    void complain(int cause, std::string_view action) {
        complaint_ = system_error(cause, action).message;
    }
    // The last one, if any.
    const std::string& complaint() const { return complaint_; }

private:
    static constexpr Duration kInterruptionCheckInterval = 10ms;

    std::string name_;
    std::future<int> outcome_;
    std::string complaint_;
};

}  // namespace twinpath::exports
