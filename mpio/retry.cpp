#include "mpio/retry.hpp"

namespace twinpath::mpio {
namespace {

using Action = Verdict::Action;

// The first retries are at once, as a unit attention needs. All of them take about ten seconds.
constexpr unsigned kImmediateRetries = 3;
constexpr Duration kRetryDelayStep = 5ms;
constexpr Duration kPortChangeDelay = 1ms;

Verdict fail_with(IoStatus status) {
    return {Action::complete, status};
}

Verdict bounded_retry(const Attempt& attempt) {
    if (attempt.retries_so_far >= kMaxRetries) {
        return fail_with(IoStatus::device_error);
    }
    const unsigned steps = attempt.retries_so_far < kImmediateRetries ? 0 : attempt.retries_so_far;
    return {.action = Action::retry, .delay = steps * kRetryDelayStep, .uses_a_retry = true};
}

Verdict judge_transfer(const initiator::Outcome& outcome, const Attempt& attempt) {
    return outcome.transferred < attempt.expected_bytes ? fail_with(IoStatus::device_error)
                                                        : Verdict{};
}

Verdict judge_sense(const initiator::Outcome& outcome, const Attempt& attempt) {
    const scsi::Sense& sense = outcome.sense;
    if (access_state_in(sense)) {
        // Bounded by the request's deadline, like any wait for a path.
        return {.action = Action::retry, .delay = kPortChangeDelay};
    }
    if (sense.key == scsi::SenseKey::recovered_error) {
        return judge_transfer(outcome, attempt);
    }
    if (sense.key == scsi::SenseKey::unit_attention ||
        sense.key == scsi::SenseKey::aborted_command ||
        sense.code == scsi::SenseCode::becoming_ready ||
        sense.code == scsi::SenseCode::lun_not_supported) {
        return bounded_retry(attempt);
    }
    if (sense.code == scsi::SenseCode::space_allocation_failed) {
        return fail_with(IoStatus::no_space);
    }
    return fail_with(sense.key == scsi::SenseKey::data_protect ? IoStatus::read_only
                                                               : IoStatus::device_error);
}

}  // namespace

Verdict judge(const initiator::Outcome& outcome, const Attempt& attempt) {
    if (outcome.timed_out && outcome.kind != initiator::Outcome::Kind::answered &&
        attempt.timeouts_so_far + 1 >= kMaxTimeouts) {
        const bool may_land =
            outcome.kind == initiator::Outcome::Kind::lost && attempt.modifies_disk;
        return {may_land ? Action::complete_in_doubt : Action::complete, IoStatus::device_error};
    }
    switch (outcome.kind) {
        case initiator::Outcome::Kind::lost:
            return {attempt.modifies_disk ? Action::fence_then_retry : Action::retry};
        case initiator::Outcome::Kind::not_sent:
            return {Action::retry};
        case initiator::Outcome::Kind::aborted:
            return bounded_retry(attempt);
        case initiator::Outcome::Kind::answered:
            break;
    }
    switch (outcome.status) {
        case scsi::Status::good:
            return judge_transfer(outcome, attempt);
        case scsi::Status::check_condition:
            return judge_sense(outcome, attempt);
        case scsi::Status::busy:
        case scsi::Status::task_set_full:
        case scsi::Status::task_aborted:
            return bounded_retry(attempt);
        case scsi::Status::reservation_conflict:
            return fail_with(IoStatus::reservation_conflict);
    }
    return fail_with(IoStatus::device_error);
}

std::optional<scsi::AccessState> access_state_in(const scsi::Sense& sense) {
    if (sense.key != scsi::SenseKey::not_ready) {
        return std::nullopt;
    }
    switch (sense.code) {
        case scsi::SenseCode::port_transitioning:
            return scsi::AccessState::transitioning;
        case scsi::SenseCode::port_standby:
            return scsi::AccessState::standby;
        case scsi::SenseCode::port_unavailable:
            return scsi::AccessState::unavailable;
        case scsi::SenseCode::port_offline:
            return scsi::AccessState::offline;
        default:
            return std::nullopt;
    }
}

}  // namespace twinpath::mpio
