#include "mpio/fence/relogins.hpp"

#include "transport/io/log.hpp"

namespace twinpath::mpio {
namespace {

constexpr Duration kPauseAfterFailure = 20ms;

}  // namespace

class Relogins::Attempt final : public srp::ChannelObserver {
public:
    Attempt(Relogins& owner, const initiator::Login& fence, const initiator::Path& via)
        : owner_(owner), fence_(fence), via_(via) {}

    Result<void> start() {
        const srp::ChannelOptions options{
            .portal = via_.portal(),
            .nexus = fence_.nexus,
            .epoch = fence_.epoch,
            .queue_depth = 0,
            .max_iu = via_.session().channel().login().max_initiator_iu,
            .max_mtu = verbs::Mtu::b256,
            .is_sole_target = owner_.is_sole_target_};
        TWINPATH_ASSIGN(channel_, srp::InitiatorChannel::open(owner_.scheduler_,
                                                              *via_.hca().context, options, *this));
        return {};
    }

    bool goes_via(const initiator::Path& path) const { return &via_ == &path; }

private:
    void on_logged_in() override {
        fence_.can_be_fenced_by_relogin = channel_->login().fencing.has_value();
        owner_.note_login(fence_);
        channel_->close({Errc::rejected, "the target no longer fences by login"});
    }

    void on_closed(const srp::ChannelFailure& failure) override {
        Relogins& owner = owner_;
        NexusState& state = owner.nexuses_.at(fence_.nexus);
        if (state.fenced_below < fence_.epoch) {
            log::debug("fencing through {} failed: {}", via_.id(), failure.error.message);
            state.refused = failure.error.code == Errc::rejected;
            state.next_attempt = owner.scheduler_.now() + kPauseAfterFailure;
        }
        state.attempt.reset();
        owner.on_change_();
    }

    Relogins& owner_;
    initiator::Login fence_;
    const initiator::Path& via_;
    std::unique_ptr<srp::InitiatorChannel> channel_;
};

Relogins::Relogins(Scheduler& scheduler, bool is_sole_target, std::function<void()> on_change)
    : scheduler_(scheduler), is_sole_target_(is_sole_target), on_change_(std::move(on_change)) {}

Relogins::~Relogins() = default;

bool Relogins::is_fenced(const initiator::Login& login) const {
    const auto found = nexuses_.find(login.nexus);
    return login.can_be_fenced_by_relogin && found != nexuses_.end() &&
           login.epoch < found->second.fenced_below;
}

bool Relogins::was_refused(const srp::Nexus& nexus) const {
    const auto found = nexuses_.find(nexus);
    return found != nexuses_.end() && found->second.refused;
}

void Relogins::fence(const initiator::Login& login, const initiator::Path& via) {
    NexusState& state = nexuses_[login.nexus];
    if (state.attempt || scheduler_.now() < state.next_attempt) {
        return;
    }
    const initiator::Login fence{login.nexus, srp::fence_epoch_after(login.epoch)};
    state.attempt = std::make_unique<Attempt>(*this, fence, via);
    if (!state.attempt->start()) {
        state.attempt.reset();
        state.next_attempt = scheduler_.now() + kPauseAfterFailure;
    }
}

void Relogins::note_login(const initiator::Login& login) {
    if (login.can_be_fenced_by_relogin) {
        NexusState& state = nexuses_[login.nexus];
        state.fenced_below = std::max(state.fenced_below, login.epoch);
        state.refused = false;
        on_change_();
    }
}

void Relogins::abandon_attempts_via(const initiator::Path& via) {
    for (auto& [nexus, state] : nexuses_) {
        if (state.attempt && state.attempt->goes_via(via)) {
            state.attempt.reset();
        }
    }
}

}  // namespace twinpath::mpio
