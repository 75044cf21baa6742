#include "mpio/reservations/reservation_port.hpp"

#include "mpio/disk/retry.hpp"
#include "transport/io/log.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::mpio {
namespace {

using initiator::Outcome;
using Answer = ReservationPort::Answer;

constexpr uint16_t kReplySize = 8 * kKiB;
constexpr unsigned kMaxAttentions = 16;

Error refusal_in(const Outcome& outcome) {
    if (outcome.kind != Outcome::Kind::answered) {
        return {Errc::unreachable, "the path failed; try again"};
    }
    if (outcome.sense.code == scsi::SenseCode::invalid_opcode) {
        return {Errc::unsupported, "the disk has no persistent reservations; use one that has"};
    }
    if (outcome.status != scsi::Status::check_condition) {
        return {Errc::in_use, "the disk is busy, or its reply is cut short; try again"};
    }
    return {Errc::rejected,
            "the disk refused: " + describe(outcome.sense) + "; check the key and the type"};
}

bool registers(const ReservationPort::Change& change) {
    return change.action == scsi::ReserveOutAction::register_key ||
           change.action == scsi::ReserveOutAction::register_and_ignore;
}

Answer answer_in(const Outcome& outcome) {
    if (outcome.kind == Outcome::Kind::not_sent || outcome.status == scsi::Status::busy ||
        outcome.status == scsi::Status::task_set_full || outcome.sense.is_deferred ||
        scsi::asks_for_patience(outcome.sense) || access_state_in(outcome.sense)) {
        return {Answer::Kind::not_run};
    }
    if (outcome.kind != Outcome::Kind::answered || outcome.status == scsi::Status::task_aborted ||
        outcome.sense.key == scsi::SenseKey::aborted_command) {
        return {Answer::Kind::unknown};
    }
    if (outcome.status == scsi::Status::reservation_conflict) {
        return {Answer::Kind::conflict};
    }
    return outcome.is_good() ? Answer{} : Answer{Answer::Kind::refused, refusal_in(outcome)};
}

}  // namespace

void ReservationPort::change(DiskPath& path, const Change& change,
                             std::function<void(const Answer&)> on_answer) {
    // Each registration, and each removal of one, decides for all whether they outlast a restart.
    send_change(path, change, registers(change), std::move(on_answer));
}

void ReservationPort::send_change(DiskPath& path, const Change& change, bool asks_to_persist,
                                  std::function<void(const Answer&)> on_answer) {
    cdb = scsi::reserve_out(change.action, change.type);
    parameters_ = {
        .key = to_underlying(change.key),
        .action_key = to_underlying(change.action_key),
        .flags = asks_to_persist ? scsi::ReserveOutParameters::kThroughPowerLoss : uint8_t{0}};
    data = std::as_writable_bytes(std::span(&parameters_, 1));
    direction = srp::DataDirection::to_target;
    send(path, [this, change, asks_to_persist, on_answer = std::move(on_answer)](
                   DiskPath& via, const Outcome& outcome) {
        if (asks_to_persist && outcome.sense.key == scsi::SenseKey::illegal_request &&
            outcome.sense.code != scsi::SenseCode::lun_not_supported) {
            return send_change(via, change, false, on_answer);
        }
        if (outcome.kind == Outcome::Kind::lost) {
            lost_on_ = via.path().login();
            fence_.add_doubt(*lost_on_);
        }
        // Linux's target says this once it has registered, if it cannot write its file of keys.
        const bool is_unsaved =
            outcome.sense ==
            scsi::Sense{scsi::SenseKey::not_ready, scsi::SenseCode::communication_failure};
        if (registers(change) && (is_unsaved || (!asks_to_persist && outcome.is_good()))) {
            note_volatile(via);
            return on_answer({});
        }
        on_answer(answer_in(outcome));
    });
}

void ReservationPort::note_volatile(const DiskPath& path) {
    if (!std::exchange(is_known_volatile_, true)) {
        log::warning(
            "the target cannot keep the reservation keys of disk {} over a restart; after one, "
            "this host stops writing until it is attached or registered again",
            path.lun.wwid);
    }
}

void ReservationPort::read(DiskPath& path, StatusHandler on_status) {
    read_part(path, scsi::ReserveInAction::read_keys, std::move(on_status));
}

void ReservationPort::read_part(DiskPath& path, scsi::ReserveInAction action,
                                StatusHandler on_status) {
    reply_.assign(kReplySize, std::byte{0});
    cdb = scsi::reserve_in(action, kReplySize);
    data = reply_;
    direction = srp::DataDirection::from_target;
    send(path,
         [this, action, on_status = std::move(on_status)](DiskPath& via, const Outcome& outcome) {
             const bool has_keys = action == scsi::ReserveInAction::read_keys;
             const auto parse = has_keys ? scsi::parse_keys : scsi::parse_reservation;
             if (!outcome.is_good() || !parse(data.first(outcome.transferred), status_)) {
                 on_status(refusal_in(outcome));
             } else if (has_keys) {
                 read_part(via, scsi::ReserveInAction::read_reservation, on_status);
             } else {
                 on_status(status_);
             }
         });
}

void ReservationPort::send(DiskPath& path, Handler on_outcome) {
    assert(!is_busy());
    path_ = &path;
    on_outcome_ = std::move(on_outcome);
    attentions_ = 0;
    lun = path.lun.lun;
    path.path().submit(*this);
}

void ReservationPort::on_finished(const Outcome& outcome) {
    // A unit attention means that the command was not carried out. After a change of LUNs, ours
    // may be another disk.
    if (outcome.sense.key == scsi::SenseKey::unit_attention &&
        !scsi::casts_doubt_on_identity(outcome.sense.code) && ++attentions_ < kMaxAttentions) {
        return path_->path().submit(*this);
    }
    const Handler on_outcome = std::move(on_outcome_);
    on_outcome(*std::exchange(path_, nullptr), outcome);
}

}  // namespace twinpath::mpio
