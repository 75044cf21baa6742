#pragma once

#include "tools/target/srp/login.hpp"
#include "tools/target/srp/slots.hpp"

namespace twinpath::target {

// Carries out the task management requests of one channel.
class TaskManager : Pinned {
public:
    // `respond` is given each request, with its response code, when it may be answered.
    TaskManager(Services& services, const Login& login, Slots& slots,
                std::function<void(Slot&)> respond)
        : services_(services), login_(login), slots_(slots), respond_(std::move(respond)) {}

    bool holds_answers() const { return !held_.empty(); }

    void start(Slot& slot, const srp::TaskManagement& request);
    // For a request that has been executed. Its answer waits for the tasks that it aborted.
    void hold_answer(Slot& slot);
    void release_answers();

private:
    Services& services_;
    const Login& login_;
    Slots& slots_;
    std::function<void(Slot&)> respond_;
    IntrusiveList<Slot> held_;
};

}  // namespace twinpath::target
