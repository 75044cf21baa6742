#include "tools/daemon/hand_over.hpp"

#include "transport/io/log.hpp"

namespace twinpath::daemon {
namespace {

constexpr Duration kHandOverPollInterval = 200us;
constexpr Duration kSlowPollInterval = 10ms;
// All other NBD clients wait meanwhile.
constexpr Duration kPatienceWithNbdClients = 2s;
// What is then still in flight is fenced and sent again, as after a kill.
constexpr Duration kPatienceWithKernelRequests = 500ms;
constexpr Duration kPatienceWithChanges = 20s;

}  // namespace

HandOver::HandOver(const Export::Context& context, Registry& registry, NbdFront& nbd, Kind kind,
                   Completion on_done)
    : context_(context),
      registry_(registry),
      nbd_(nbd),
      kind_(kind),
      on_done_(std::move(on_done)),
      timer_(context.loop, [this] { advance(); }) {
    enter(kind == Kind::restart ? Step::checking_program : Step::awaiting_changes);
}

void HandOver::enter(Step step) {
    step_ = step;
    step_began_ = context_.loop.now();
    timer_.arm_after(0s);
}

void HandOver::call_off() {
    is_called_off_ = true;
    timer_.arm_after(0s);
}

void HandOver::advance() {
    if (is_called_off_ && step_ < Step::winding_up) {
        check_.reset();
        nbd_.set_pausing(false);
        return refuse({Errc::rejected, "not restarted: it has been told to stop"});
    }
    const Duration waited = context_.loop.now() - step_began_;
    const bool keeper_knows_all = context_.estate.keeper().is_up_to_date();
    switch (step_) {
        case Step::checking_program: {
            auto check =
                host::ProgramCheck::start(context_.loop, [this](const Result<void>& verdict) {
                    verdict ? enter(Step::awaiting_changes) : refuse(verdict.error());
                });
            if (!check) {
                return refuse(check.error());
            }
            check_ = *std::move(check);
            return;
        }
        case Step::awaiting_changes:
            if ((registry_.is_changing() || !keeper_knows_all) && waited < kPatienceWithChanges) {
                break;
            }
            if (!keeper_knows_all || (registry_.is_changing() && kind_ == Kind::restart)) {
                return refuse(
                    {Errc::in_use,
                     keeper_knows_all
                         ? "not restarted: an export is being added or removed; try again"
                         : "not restarted: its keeper process does not answer; kill that"});
            }
            nbd_.set_pausing(true);
            return enter(Step::pausing_nbd);
        case Step::pausing_nbd:
            if (!nbd_.has_paused() && waited < kPatienceWithNbdClients) {
                break;
            }
            if (!nbd_.has_paused() && kind_ == Kind::restart) {
                nbd_.set_pausing(false);
                return refuse({Errc::in_use,
                               "not restarted: an NBD client is in the middle of a request, and "
                               "would be disconnected; check it and the paths, and try again"});
            }
            if (!nbd_.has_paused()) {
                log::error("disconnecting the NBD clients that are in the middle of a request");
            }
            registry_.wind_up();
            return enter(Step::winding_up);
        case Step::winding_up:
            if (!registry_.has_wound_up() && waited < kPatienceWithKernelRequests) {
                break;
            }
            registry_.let_go();
            nbd_.bequeath();
            context_.estate.note_hand_over();
            return enter(Step::telling_keeper);
        case Step::telling_keeper:
            if (!keeper_knows_all && waited < kPatienceWithChanges) {
                break;
            }
            return std::exchange(on_done_, nullptr)({});
    }
    timer_.arm_after(waited < kSlowPollInterval * 10 ? kHandOverPollInterval : kSlowPollInterval);
}

void HandOver::refuse(const Error& error) {
    timer_.cancel();
    std::exchange(on_done_, nullptr)(error);
}

}  // namespace twinpath::daemon
