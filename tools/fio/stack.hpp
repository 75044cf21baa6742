#pragma once

#include "tools/fio/settings.hpp"

namespace twinpath::fio {

// An initiator and its control socket. It belongs to the loop's thread, and the loop outlives it.
class Stack : Pinned {
public:
    static Result<std::unique_ptr<Stack>> open(EventLoop& loop, const Settings& settings);

    EventLoop& loop() { return loop_; }
    // Runs the loop until each is there. A name is a LUN, a WWID, or empty for the lowest LUN.
    Result<std::vector<mpio::BlockDevice*>> wait_for_disks(std::span<const std::string> names);
    // Fails all requests, present and future.
    void shut_down() { host_->multipath().shut_down(); }

private:
    Stack(EventLoop& loop, Duration connect_timeout)
        : loop_(loop), connect_timeout_(connect_timeout) {}

    EventLoop& loop_;
    Duration connect_timeout_;
    std::unique_ptr<host::ControlServer> control_;
    std::unique_ptr<stack::InitiatorHost> host_;
};

}  // namespace twinpath::fio
