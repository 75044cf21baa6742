#pragma once

#include "tools/daemon/registry.hpp"
#include "tools/host/reexec.hpp"

namespace twinpath::daemon {

// Brings an attach to where a successor can take over at no cost: NBD clients between requests, and
// nothing in flight that would have to be fenced. Once it has succeeded the process must end, or
// run its successor.
class HandOver : Pinned {
public:
    enum class Kind {
        restart,  // it refuses unless the installed program would start and every client can stay
        exit,     // whoever asked for it is going to start the successor, so it never refuses
    };
    // Called once, from the loop. After an error all is in service as before.
    using Completion = std::function<void(const Result<void>&)>;

    HandOver(const Export::Context& context, Registry& registry, NbdFront& nbd, Kind kind,
             Completion on_done);

    // It then refuses, unless it is past the point where it can.
    void call_off();

private:
    enum class Step { checking_program, awaiting_changes, pausing_nbd, winding_up, telling_keeper };

    void enter(Step step);
    void advance();
    void refuse(const Error& error);

    Export::Context context_;
    Registry& registry_;
    NbdFront& nbd_;
    Kind kind_;
    Completion on_done_;
    Step step_ = Step::checking_program;
    Instant step_began_;
    bool is_called_off_ = false;
    std::unique_ptr<host::ProgramCheck> check_;
    Timer timer_;
};

}  // namespace twinpath::daemon
