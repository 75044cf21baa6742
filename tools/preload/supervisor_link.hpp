#pragma once

#include "hca_emu/hca.hpp"
#include "tools/host/hca_set.hpp"
#include "tools/host/lending.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::preload {

// One open HCA's connection to `twinpath exec`: it takes faults, and tells what happens.
class SupervisorLink : Pinned {
public:
    // Blocks until it is welcomed. Without a supervisor the HCA works, but cannot be reached.
    static Result<std::unique_ptr<SupervisorLink>> connect(EventLoop& loop,
                                                           const IpAddress& address);

    const host::lending::Welcome& welcome() const { return welcome_; }
    int descriptor() const { return socket_.get(); }

    // Injects the faults that are in force, and takes orders from then on.
    void serve(const host::HcaSet::Hca& hca);
    void note(const emu::FinishedWork& work);
    void send_status(uint64_t answered_order = 0);

private:
    SupervisorLink(EventLoop& loop, FileDescriptor socket, host::lending::Welcome welcome);

    void take_order();
    void inject(std::vector<std::string> fault);
    void send_activity();
    void send(host::lending::Notice notice);
    bool has_failed() const;

    EventLoop& loop_;
    FileDescriptor socket_;
    host::lending::Welcome welcome_;
    host::HcaSet served_;
    host::lending::Activity activity_;
    bool has_lost_peer_ = false;
    bool has_told_of_failure_ = false;
    std::optional<ReadableWatcher> orders_;
    Timer next_activity_;
};

}  // namespace twinpath::preload
