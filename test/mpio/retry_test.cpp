#include "mpio/disk/retry.hpp"

#include <gtest/gtest.h>

namespace twinpath::mpio {
namespace {

using initiator::Outcome;
using scsi::SenseCode;
using scsi::SenseKey;
using Action = Verdict::Action;

constexpr Attempt kRead{.expected_bytes = 512};
constexpr Attempt kWrite{.modifies_disk = true, .expected_bytes = 512};

Outcome checked(SenseKey key, SenseCode code = SenseCode::none) {
    return {.status = scsi::Status::check_condition, .sense = {key, code}, .transferred = 512};
}

Verdict completes_with(IoStatus status) {
    return {Action::complete, status};
}

TEST(Judge, GoodStatusNeedsAllTheData) {
    EXPECT_EQ(judge({.transferred = 512}, kRead), completes_with(IoStatus::ok));
    EXPECT_EQ(judge(checked(SenseKey::recovered_error), kRead), completes_with(IoStatus::ok));
    EXPECT_EQ(judge({.transferred = 511}, kRead).action, Action::retry);
    EXPECT_EQ(
        judge({.transferred = 511}, {.expected_bytes = 512, .retries_so_far = kMaxErrorRetries}),
        completes_with(IoStatus::device_error));
}

TEST(Judge, OnlyALostChangeIsFencedAndNoPathFailureUsesARetry) {
    EXPECT_EQ(judge({Outcome::Kind::lost}, kWrite), Verdict{Action::fence_then_retry});
    EXPECT_EQ(judge({Outcome::Kind::lost}, kRead), Verdict{Action::retry});
    EXPECT_EQ(judge({Outcome::Kind::not_sent}, kWrite), Verdict{Action::retry});
    EXPECT_EQ(judge({Outcome::Kind::lost}, {.retries_so_far = kMaxRetries}).action, Action::retry);
}

TEST(Judge, DeviceErrorsGoToTheCaller) {
    EXPECT_EQ(judge(checked(SenseKey::medium_error, SenseCode::unrecovered_read_error), kRead),
              completes_with(IoStatus::device_error));
    EXPECT_EQ(judge(checked(SenseKey::data_protect, SenseCode::write_protected), kWrite),
              completes_with(IoStatus::read_only));
    EXPECT_EQ(judge(checked(SenseKey::data_protect, SenseCode::space_allocation_failed), kWrite),
              completes_with(IoStatus::no_space));
    EXPECT_EQ(judge({.status = scsi::Status::reservation_conflict}, kWrite),
              completes_with(IoStatus::reservation_conflict));
    EXPECT_EQ(judge(checked(SenseKey::hardware_error), kWrite),
              completes_with(IoStatus::device_error));
}

TEST(Judge, RetriesThatTheDeviceAsksForAreBounded) {
    for (const Outcome& outcome :
         {Outcome{.status = scsi::Status::task_aborted}, Outcome{Outcome::Kind::aborted},
          checked(SenseKey::aborted_command)}) {
        EXPECT_EQ(judge(outcome, kWrite), (Verdict{.action = Action::retry, .uses_a_retry = true}));
        EXPECT_GT(judge(outcome, {.retries_so_far = kMaxRetries - 1}).delay, 0s);
        EXPECT_EQ(judge(outcome, {.retries_so_far = kMaxRetries}),
                  completes_with(IoStatus::device_error));
    }
}

TEST(Judge, OnlyTheDeadlineEndsAWaitForTheDevice) {
    for (const Outcome& outcome :
         {Outcome{.status = scsi::Status::busy}, Outcome{.status = scsi::Status::task_set_full},
          checked(SenseKey::unit_attention, SenseCode::lun_reset)}) {
        EXPECT_EQ(judge(outcome, kWrite), (Verdict{.action = Action::retry, .is_a_wait = true}));
        const Verdict late = judge(outcome, {.retries_so_far = kMaxRetries, .waits_so_far = 9999});
        EXPECT_EQ(late.action, Action::retry);
        EXPECT_GT(late.delay, 0s);
        EXPECT_LT(late.delay, 1s);
    }
}

TEST(Judge, AFailedWriteIsRepeatedButNeverAFailedFlush) {
    const Outcome failed = checked(SenseKey::medium_error, SenseCode::write_error);
    EXPECT_EQ(judge(failed, kWrite).action, Action::retry);
    EXPECT_EQ(judge(failed, {.retries_so_far = kMaxErrorRetries}),
              completes_with(IoStatus::device_error));
    EXPECT_EQ(judge(failed, {.is_flush = true}), completes_with(IoStatus::device_error));
}

TEST(Judge, APortInTransitionUsesNoRetry) {
    const Verdict verdict = judge(checked(SenseKey::not_ready, SenseCode::port_transitioning),
                                  {.retries_so_far = kMaxRetries});
    EXPECT_EQ(verdict.action, Action::retry);
    EXPECT_FALSE(verdict.uses_a_retry);
}

TEST(Judge, TheLastTimeoutFailsARequestAndKeepsItsDoubt) {
    const Attempt last{.modifies_disk = true, .timeouts_so_far = kMaxTimeouts - 1};
    EXPECT_EQ(judge({.kind = Outcome::Kind::aborted, .timed_out = true}, last),
              completes_with(IoStatus::device_error));
    EXPECT_EQ(judge({.kind = Outcome::Kind::lost, .timed_out = true}, last),
              (Verdict{Action::complete_in_doubt, IoStatus::device_error}));
    EXPECT_EQ(judge({.timed_out = true}, last), completes_with(IoStatus::ok));
}

}  // namespace
}  // namespace twinpath::mpio
