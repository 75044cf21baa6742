#include "initiator/lun_watch.hpp"

#include "initiator/scsi/commands.hpp"

namespace twinpath::initiator {
namespace {

constexpr Duration kRoundInterval = 1s;
constexpr size_t kCapacitiesPerRound = 256;
constexpr Duration kPromptList = 250ms;

}  // namespace

LunWatch::LunWatch(Scheduler& scheduler, Session& session, const Inventory& known,
                   std::function<void()> on_change)
    : scheduler_(scheduler),
      session_(session),
      known_(known),
      on_change_(std::move(on_change)),
      next_round_(scheduler, [this] { start_round(); }) {
    is_polling = true;
    direction = srp::DataDirection::from_target;
    next_round_.arm_after(kRoundInterval);
}

// REPORT LUNS may clear the unit attention that tells of another disk under an old number. So it
// comes straight after a command that would bring that, and not at all for Twinpath's target, whose
// attentions can be relied on.
void LunWatch::start_round() {
    capacities_left_ = std::min(known_.luns.size(), kCapacitiesPerRound);
    is_list_left_ = !known_.node;
    ask_next();
}

void LunWatch::ask_next() {
    if (capacities_left_ > 0 && !known_.luns.empty()) {
        --capacities_left_;
        const scsi::LunInfo& info = known_.luns[next_lun_++ % known_.luns.size()];
        lun = info.lun;
        expected_blocks_ = info.blocks;
        ask(Question::capacity, scsi::read_capacity(kCapacitySize), kCapacitySize);
    } else if (std::exchange(is_list_left_, false)) {
        lun = {};
        const uint32_t size = lun_list_size(std::min(known_.lun_count + 1, kMaxLunsPerTarget));
        ask(Question::list, scsi::report_luns(size), size);
    } else {
        next_round_.arm_after(kRoundInterval);
    }
}

void LunWatch::ask(Question question, const srp::Cdb& command, size_t reply_size) {
    question_ = question;
    asked_at_ = scheduler_.now();
    buffer_.assign(reply_size, std::byte{0});
    cdb = command;
    data = buffer_;
    session_.submit(*this);
}

void LunWatch::on_finished(const Outcome& outcome) {
    if (outcome.kind == Outcome::Kind::lost || outcome.kind == Outcome::Kind::not_sent) {
        return;
    }
    if (shows_change(outcome)) {
        next_round_.arm_after(kRoundInterval);
        return on_change_();
    }
    // A unit that is busy, or has one attention to report, may have another.
    const bool may_hide_attention = outcome.kind != Outcome::Kind::answered ||
                                    outcome.sense.key == scsi::SenseKey::unit_attention;
    if (may_hide_attention && capacities_left_ == 0) {
        is_list_left_ = false;
    }
    ask_next();
}

// A unit attention reaches the path through the session.
bool LunWatch::shows_change(const Outcome& outcome) const {
    if (!outcome.is_good()) {
        return question_ == Question::capacity && expected_blocks_ != 0 &&
               outcome.sense.key == scsi::SenseKey::illegal_request;
    }
    const ConstBytes reply = data.first(outcome.transferred);
    if (question_ == Question::list) {
        // One that was held up has had time to clear an attention.
        return scheduler_.now() - asked_at_ > kPromptList ||
               scsi::parse_lun_count(reply) != known_.lun_count ||
               scsi::parse_lun_list(reply) != known_.listed;
    }
    scsi::LunInfo now;
    scsi::parse_capacity(reply, now);
    return now.blocks != 0 && now.blocks != expected_blocks_;
}

}  // namespace twinpath::initiator
