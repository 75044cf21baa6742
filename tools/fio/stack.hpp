#pragma once

#include "tools/fio/settings.hpp"

namespace twinpath::fio {

// An initiator with an event loop of its own. Only the thread that opened it may use it.
class Stack : Pinned {
public:
    static Result<std::unique_ptr<Stack>> open(const Settings& settings);

    EventLoop& loop() { return *loop_; }
    // Runs the loop until each is there. A name is a LUN, a WWID, or empty for the lowest LUN.
    Result<std::vector<mpio::BlockDevice*>> wait_for_disks(std::span<const std::string> names);
    // Fails all requests, present and future.
    void shut_down() { host_->multipath().shut_down(); }

private:
    explicit Stack(Duration connect_timeout) : connect_timeout_(connect_timeout) {}

    Duration connect_timeout_;
    std::unique_ptr<EventLoop> loop_;
    std::unique_ptr<host::ControlServer> control_;
    std::unique_ptr<host::InitiatorHost> host_;
};

}  // namespace twinpath::fio
