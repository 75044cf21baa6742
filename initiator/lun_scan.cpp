#include "initiator/lun_scan.hpp"

#include "initiator/scsi/commands.hpp"
#include "transport/io/log.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::initiator {
namespace {

constexpr uint32_t kLunListSize = lun_list_size(kMaxLunsPerTarget);
constexpr uint16_t kInquirySize = 36;
// Linux sends the whole buffer however short the reply, and this much fits any usual link.
constexpr uint16_t kPageSize = 1024;
constexpr uint8_t kModeSize = 192;
constexpr uint32_t kLargestMtu = to_underlying(verbs::Mtu::b4096);

constexpr unsigned kMaxAttempts = 20;
constexpr Duration kBusyDelay = 50ms;
constexpr Duration kFirstFollow = 50ms;
constexpr Duration kFollowInterval = 500ms;

bool may_pass(const Outcome& outcome) {
    return outcome.kind == Outcome::Kind::aborted || outcome.status == scsi::Status::busy ||
           outcome.status == scsi::Status::task_set_full ||
           outcome.status == scsi::Status::task_aborted ||
           outcome.sense.key == scsi::SenseKey::aborted_command || outcome.sense.is_deferred ||
           scsi::asks_for_patience(outcome.sense);
}

}  // namespace

LunScan::LunScan(Scheduler& scheduler, Session& session, Extras extras, Handler on_done)
    : session_(session),
      extras_(std::move(extras)),
      on_done_(std::move(on_done)),
      retry_(scheduler, [this] { send_for_step(); }),
      follow_(scheduler, [this] { follow_large_read(); }) {
    run(Step::list_luns);
}

void LunScan::run(Step step) {
    step_ = step;
    attempts_ = 0;
    follow_.cancel();
    send_for_step();
}

void LunScan::send_for_step() {
    lun = current_.lun;
    pad_message_to = 0;
    switch (step_) {
        case Step::list_luns:
            return send(scsi::report_luns(kPageSize), kPageSize);
        case Step::list_many_luns:
            follow_.arm_after(kFollowInterval);
            return send(scsi::report_luns(kLunListSize), kLunListSize);
        case Step::inquiry:
            return send(scsi::inquiry(kInquirySize), kInquirySize);
        case Step::node:
            return send(scsi::inquiry(scsi::VpdPage::twinpath_node, kPageSize), kPageSize);
        case Step::identification:
            return send(scsi::inquiry(scsi::VpdPage::device_identification, kPageSize), kPageSize);
        case Step::capacity:
            return send(scsi::read_capacity(kCapacitySize), kCapacitySize);
        case Step::block_limits:
            return send(scsi::inquiry(scsi::VpdPage::block_limits, kPageSize), kPageSize);
        case Step::caching_mode:
            return send(scsi::mode_sense_caching(kModeSize), kModeSize);
        case Step::port_groups:
            return send(scsi::report_port_groups(kPageSize), kPageSize);
        case Step::activation:
            return send_activation();
        case Step::large_send:
        case Step::large_send_again:
            // One packet. Several would leave as a batch, which a virtual link passes at any MTU.
            pad_message_to =
                std::min(kLargestMtu, to_underlying(session_.channel().queue_pair_status().mtu));
            return send(scsi::test_unit_ready(), 0);
        case Step::large_read:
            follow_.arm_after(kFirstFollow);
            return send(scsi::read({0, kLargestMtu / current_.block_size}), kLargestMtu);
        case Step::done:
            if (follower_.is_out) {
                return retry_.arm_after(kBusyDelay);
            }
            scsi::mark_shared_identifiers(found_.luns);
            return on_done_(std::move(found_));
    }
}

void LunScan::send(const srp::Cdb& command, size_t reply_size) {
    buffer_.assign(reply_size, std::byte{0});
    cdb = command;
    data = buffer_;
    direction = reply_size > 0 ? srp::DataDirection::from_target : srp::DataDirection::none;
    session_.submit(*this);
}

void LunScan::send_activation() {
    log::info("asking port group {} to take over disk {}", current_.port.group, current_.wwid);
    const scsi::SetPortGroupParameters parameters{.group = current_.port.group};
    buffer_.resize(sizeof(parameters));
    store(buffer_, 0, parameters);
    cdb = scsi::set_port_groups();
    data = buffer_;
    direction = srp::DataDirection::to_target;
    session_.submit(*this);
}

void LunScan::follow_large_read() {
    is_stuck_ = follower_.is_out;
    if (!follower_.is_out && session_.room_for(lun) > 0) {
        follower_.is_out = true;
        follower_.lun = lun;
        follower_.cdb = scsi::inquiry(0);
        follows_read_ = step_ == Step::large_read;
        session_.submit(follower_);
    }
    follow_.arm_after(kFollowInterval);
}

// One slow disk must not keep the path from the others.
void LunScan::Follower::on_finished(const Outcome& outcome) {
    is_out = false;
    if (outcome.kind == Outcome::Kind::answered && scan.step_ == Step::large_read &&
        scan.follows_read_) {
        scan.has_left_a_read_ = true;
        scan.run(Step::done);
    }
}

void LunScan::on_finished(const Outcome& outcome) {
    if (std::exchange(has_left_a_read_, false) || outcome.kind == Outcome::Kind::lost ||
        outcome.kind == Outcome::Kind::not_sent) {
        return;
    }
    // Any answer at all shows that large packets get through.
    if (may_pass(outcome) && step_ < Step::large_send) {
        if (++attempts_ < kMaxAttempts) {
            const bool is_attention = outcome.sense.key == scsi::SenseKey::unit_attention;
            return retry_.arm_after(is_attention ? 0ms : kBusyDelay);
        }
        if (step_ <= Step::list_many_luns) {
            return on_done_(Error{Errc::timed_out, "the target stays too busy to list its disks"});
        }
        return run(skip_lun());
    }
    if (step_ <= Step::list_many_luns && !outcome.is_good()) {
        return on_done_(Error{Errc::io_error, "the target does not list its LUNs: " +
                                                  describe(outcome.sense) + "; see its log"});
    }
    // A unit that fails to say what it is has not said that it is no disk.
    if (step_ <= Step::identification && !outcome.is_good() &&
        outcome.sense.key != scsi::SenseKey::illegal_request) {
        return run(skip_lun());
    }
    // A refused question is an empty reply: that leaves the default, or rules the LUN out.
    run(take_reply(data.first(outcome.is_good() ? outcome.transferred : 0)));
}

LunScan::Step LunScan::take_reply(ConstBytes reply) {
    switch (step_) {
        case Step::list_luns:
        case Step::list_many_luns:
            if (step_ == Step::list_luns && reply.size() == kPageSize) {
                return Step::list_many_luns;
            }
            found_.lun_count = scsi::parse_lun_count(reply);
            luns_left_ = found_.listed = scsi::parse_lun_list(reply);
            std::ranges::reverse(luns_left_);
            return next_lun();
        case Step::inquiry:
            scsi::parse_inquiry(reply, current_);
            if (!current_.is_disk) {
                return next_lun();
            }
            return session_.channel().login().fencing && !found_.node ? Step::node
                                                                      : Step::identification;
        case Step::node:
            found_.node = scsi::parse_node(reply);
            return Step::identification;
        case Step::identification:
            scsi::parse_identification(reply, current_);
            return Step::capacity;
        case Step::capacity:
            scsi::parse_capacity(reply, current_);
            return Step::block_limits;
        case Step::block_limits:
            scsi::parse_block_limits(reply, current_);
            return Step::caching_mode;
        case Step::caching_mode:
            scsi::parse_caching_mode(reply, current_);
            return current_.has_implicit_alua || current_.has_explicit_alua ? Step::port_groups
                                                                            : next_lun();
        case Step::port_groups:
            scsi::parse_port_groups(reply, current_);
            if (current_.can_be_activated() && extras_.wwids_to_activate.erase(current_.wwid) > 0) {
                return Step::activation;
            }
            return next_lun();
        case Step::activation:
            return Step::capacity;
        case Step::large_send:
            return Step::large_send_again;
        case Step::large_send_again:
            return current_.block_size != 0 ? Step::large_read : Step::done;
        case Step::large_read:
        case Step::done:
            break;
    }
    return Step::done;
}

LunScan::Step LunScan::skip_lun() {
    found_.unread_luns.push_back(current_.lun);
    step_ = Step::inquiry;
    current_ = {};
    return next_lun();
}

LunScan::Step LunScan::next_lun() {
    if (current_.is_disk && !current_.wwid.empty()) {
        found_.luns.push_back(current_);
    } else if (step_ > Step::inquiry) {
        log::warning("ignoring LUN {}: it needs an identifier and blocks of 512 to 4096 bytes",
                     srp::number_of(current_.lun).value_or(0));
    }
    if (luns_left_.empty()) {
        current_ = found_.luns.empty() ? scsi::LunInfo{} : found_.luns.front();
        return extras_.check_mtu ? Step::large_send : Step::done;
    }
    current_ = {.lun = luns_left_.back()};
    luns_left_.pop_back();
    return Step::inquiry;
}

}  // namespace twinpath::initiator
