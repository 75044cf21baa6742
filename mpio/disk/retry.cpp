#include "mpio/disk/retry.hpp"

#include "transport/scsi/sense.hpp"

namespace twinpath::mpio {
namespace {

using Action = Verdict::Action;

// The first retries are at once, as a unit attention needs.
constexpr unsigned kImmediateRetries = 3;
constexpr Duration kRetryDelayStep = 5ms;
constexpr Duration kPortChangeDelay = 1ms;

// Additional sense codes, whatever their qualifier.
constexpr uint8_t kProtectionCheckFailed = 0x10;
constexpr std::array<uint8_t, 3> kUnreadable{0x11, 0x13, 0x14};

Verdict fail_with(IoStatus status) {
    return {Action::complete, status};
}

// kMaxRetries of these take about ten seconds.
Duration delay_after(unsigned tries) {
    return tries < kImmediateRetries ? 0s : std::min(tries, kMaxRetries) * kRetryDelayStep;
}

Verdict bounded_retry(const Attempt& attempt, unsigned limit = kMaxRetries) {
    if (attempt.retries_so_far >= limit) {
        return fail_with(IoStatus::device_error);
    }
    return {.action = Action::retry,
            .delay = delay_after(attempt.retries_so_far),
            .uses_a_retry = true};
}

Verdict wait_for_device(const Attempt& attempt) {
    return {.action = Action::retry, .delay = delay_after(attempt.waits_so_far), .is_a_wait = true};
}

Verdict judge_transfer(const initiator::Outcome& outcome, const Attempt& attempt) {
    return outcome.transferred < attempt.expected_bytes ? bounded_retry(attempt, kMaxErrorRetries)
                                                        : Verdict{};
}

// A flush that has failed may have dropped what it could not write, so its repeat proves nothing.
bool is_worth_repeating(const scsi::Sense& sense, const Attempt& attempt) {
    return sense.key == scsi::SenseKey::no_sense ||
           (sense.key == scsi::SenseKey::medium_error && !attempt.is_flush &&
            std::ranges::count(kUnreadable, family_of(sense.code)) == 0);
}

Verdict judge_sense(const initiator::Outcome& outcome, const Attempt& attempt) {
    const scsi::Sense& sense = outcome.sense;
    // It tells of an earlier command, and this one was not carried out.
    if (sense.is_deferred) {
        return bounded_retry(attempt);
    }
    if (access_state_in(sense)) {
        // Bounded by the request's deadline, like any wait for a path.
        return {.action = Action::retry, .delay = kPortChangeDelay};
    }
    if (sense.key == scsi::SenseKey::recovered_error) {
        return judge_transfer(outcome, attempt);
    }
    const bool may_be_mended = sense.code == scsi::SenseCode::space_allocation_failed ||
                               sense.key == scsi::SenseKey::medium_error ||
                               sense.key == scsi::SenseKey::hardware_error ||
                               sense.key == scsi::SenseKey::not_ready;
    if (scsi::asks_for_patience(sense) ||
        (attempt.perseveres && attempt.modifies_disk && may_be_mended)) {
        return wait_for_device(attempt);
    }
    if ((sense.key == scsi::SenseKey::aborted_command &&
         family_of(sense.code) != kProtectionCheckFailed) ||
        sense.code == scsi::SenseCode::lun_not_supported) {
        return bounded_retry(attempt);
    }
    if (is_worth_repeating(sense, attempt)) {
        return bounded_retry(attempt, kMaxErrorRetries);
    }
    if (sense.code == scsi::SenseCode::space_allocation_failed) {
        return fail_with(IoStatus::no_space);
    }
    return fail_with(sense.key == scsi::SenseKey::data_protect ? IoStatus::read_only
                                                               : IoStatus::device_error);
}

}  // namespace

Verdict judge(const initiator::Outcome& outcome, const Attempt& attempt) {
    const bool may_land = outcome.kind == initiator::Outcome::Kind::lost && attempt.modifies_disk &&
                          !outcome.lacks_its_data;
    if (outcome.timed_out && outcome.kind != initiator::Outcome::Kind::answered &&
        attempt.timeouts_so_far + 1 >= kMaxTimeouts) {
        return {may_land ? Action::complete_in_doubt : Action::complete, IoStatus::device_error};
    }
    switch (outcome.kind) {
        case initiator::Outcome::Kind::lost:
            return {may_land ? Action::fence_then_retry : Action::retry};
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
            return wait_for_device(attempt);
        case scsi::Status::task_aborted:
            return bounded_retry(attempt);
        case scsi::Status::reservation_conflict:
            return fail_with(IoStatus::reservation_conflict);
    }
    return fail_with(IoStatus::device_error);
}

std::optional<scsi::AccessState> access_state_in(const scsi::Sense& sense) {
    if (sense.key != scsi::SenseKey::not_ready || sense.is_deferred) {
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
