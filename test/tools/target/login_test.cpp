#include "test/tools/target/raw_initiator.hpp"
#include "transport/io/text.hpp"
#include "transport/verbs/device_management.hpp"

namespace twinpath::test {
namespace {

using Reason = srp::LoginRejectReason;
using target::FaultKind;

std::optional<Reason> reason_of(const RawChannel& channel) {
    return channel.rejected ? std::optional(channel.rejected->reason) : std::nullopt;
}

std::optional<uint64_t> latest_epoch_told(const RawChannel& channel) {
    if (!channel.rejected || !channel.rejected->latest_epoch) {
        return std::nullopt;
    }
    return to_underlying(*channel.rejected->latest_epoch);
}

bool is_waiting(const RawChannel& channel) {
    return !channel.accepted && !channel.rejected;
}

class Login : public SrpFixture {};

TEST_F(Login, GrantsEachPortsLimitsAndAdvertisesFencing) {
    options.cache_incarnation = 77;
    second_port_limits = {.request_limit = 8, .max_initiator_iu = 9000, .immediate_data = false};
    const srp::LoginResponse first = connect(login_for(1, 2)).accepted.value();
    EXPECT_EQ(first.tag, srp::login_tag(srp::Epoch{2}));
    EXPECT_EQ(first.request_limit, 128);
    EXPECT_EQ(first.max_initiator_iu, 8276U);
    EXPECT_TRUE(first.immediate_data);
    EXPECT_EQ(first.fencing.value().cache_incarnation, 77U);
    const srp::LoginResponse second = connect(login_for(2, 2), 1).accepted.value();
    EXPECT_EQ(second.request_limit, 8);
    EXPECT_EQ(second.max_initiator_iu, 9000U);
    EXPECT_FALSE(second.immediate_data);

    const target::ChannelStatus status = target->status().channels.at(1);
    EXPECT_EQ(status.peer, hosts[1].address);
    EXPECT_EQ(status.nexus, login_for(2).nexus);
    EXPECT_EQ(status.epoch, srp::Epoch{2});
}

TEST_F(Login, EachMistakeHasItsOwnReason) {
    const auto reason_after = [&](const std::function<void(srp::LoginRequest&)>& change) {
        srp::LoginRequest login = login_for(1);
        change(login);
        return reason_of(connect(login));
    };
    EXPECT_EQ(reason_after([](auto& login) { ++login.nexus.target.extension; }),
              Reason::unknown_target_port);
    EXPECT_EQ(reason_after([](auto& login) { login.max_initiator_iu = 8277; }),
              Reason::iu_too_large);
    EXPECT_EQ(reason_after([](auto& login) { login.max_initiator_iu = 63; }), Reason::iu_too_large);
    EXPECT_EQ(reason_after([](auto& login) { login.required_formats = 0x08; }),
              Reason::format_unsupported);
    EXPECT_EQ(reason_of(connect(Buffer(56, std::byte{0xff}))), Reason::cannot_establish);
    EXPECT_EQ(counters().rejected_logins, 5U);
}

TEST_F(Login, AllowListKeepsOthersFromLoggingInAndFromFencing) {
    options.allowed_addresses = {hosts[0].address};
    options.allowed_initiators = {login_for(1).nexus.initiator};
    const RawChannel& allowed = connect(login_for(1, 2));
    EXPECT_EQ(reason_of(connect(login_for(2, 2))), Reason::access_denied);
    EXPECT_EQ(reason_of(connect(login_for(1, 3), 1)), Reason::access_denied);
    EXPECT_TRUE(allowed.accepted && !allowed.is_disconnected);
}

TEST_F(Login, ChannelsAreLimitedForEachPeerAndOverall) {
    options.max_channels = 3;
    options.max_channels_per_peer = 2;
    RawChannel& first = connect(login_for(1, 2));
    connect(login_for(2, 2));
    EXPECT_EQ(reason_of(connect(login_for(3, 2))), Reason::insufficient_resources);
    EXPECT_TRUE(connect(login_for(4, 2), 1).accepted);
    EXPECT_EQ(reason_of(connect(login_for(5, 2), 1)), Reason::insufficient_resources);
    EXPECT_TRUE(connect(login_for(2, 4)).accepted) << "it replaces a channel";
    first.disconnect();
    settle();
    EXPECT_TRUE(connect(login_for(5, 4), 1).accepted);
}

TEST_F(Login, OptionsOutOfRangeAreExplained) {
    const auto fails = [&](const target::TargetOptions& bad, std::string_view part) {
        return fails_with(target::Target::create(scheduler, event_sink, bad),
                          Errc::invalid_argument, part);
    };
    EXPECT_TRUE(fails({}, "GUID"));
    EXPECT_TRUE(fails({.guid = kTargetGuid}, "instance"));
    EXPECT_TRUE(
        fails({.guid = kTargetGuid, .instance = 1, .limits = {.request_limit = 0}}, "1 to 1024"));
    EXPECT_TRUE(fails({.guid = kTargetGuid, .instance = 1, .limits = {.max_transfer = 16 * kMiB}},
                      "8 MiB"));
    EXPECT_TRUE(fails({.guid = kTargetGuid, .instance = 1, .buffer_memory_per_peer = 4 * kKiB},
                      "at least 1 MiB"));
}

TEST_F(Login, ReconnectingLeavesNothingBehind) {
    start_target();
    const verbs::DeviceUsage baseline = ports[0].device->usage();
    for (uint64_t epoch = 2; epoch < 40; epoch += 2) {
        connect(login_for(1, epoch)).read(0, kMiB);
        scheduler.run_for(50us);
        connect(login_for(1, epoch + 1));
    }
    scheduler.run_for(10s);
    EXPECT_EQ(ports[0].device->usage(), baseline);
    EXPECT_EQ(target->status().buffer_bytes_in_use, 0U);
}

TEST_F(Login, DiscoveryNamesTheControllerAndItsService) {
    namespace dm = verbs::dm;
    start_target();
    const auto context = must(hosts[0].device->open_ca({}));
    verbs::Mad answer;
    const auto agent = must(
        context->open_management(verbs::ManagementClass::device_management,
                                 [&](const IpAddress&, const verbs::Mad& mad) { answer = mad; }));
    const auto get = [&](dm::Attribute attribute, uint32_t modifier) {
        agent->send(ports[0].address,
                    {.header = {.management_class = verbs::ManagementClass::device_management,
                                .class_version = 1,
                                .method = verbs::ManagementMethod::get,
                                .attribute = to_underlying(attribute),
                                .modifier = modifier}});
        settle();
        return answer.header.status.get();
    };
    const auto data = [&](size_t offset, size_t length) {
        return to_hex(ConstBytes(answer.body).subspan(40 + offset, length));
    };
    ASSERT_EQ(get(dm::Attribute::io_unit_info, 0), 0);
    EXPECT_EQ(data(2, 3), "01001f");
    ASSERT_EQ(get(dm::Attribute::controller_profile, 1), 0);
    EXPECT_EQ(data(0, 8), "00000000007a69e7");
    EXPECT_EQ(data(28, 8), "0100609e01080001");
    ASSERT_EQ(get(dm::Attribute::service_entries, 0x10000), 0);
    EXPECT_EQ(text_field(ConstBytes(answer.body).subspan(40, 40)), "SRP.T10:00000000007a69e7");
    EXPECT_EQ(get(dm::Attribute::controller_profile, 2), dm::kStatusNoController);
    EXPECT_EQ(get(dm::Attribute{0x99}, 0), dm::kStatusUnsupported);
}

class Fencing : public SrpFixture {
protected:
    // Leaves a write of the channel inside the store.
    void write_into_store(RawChannel& channel) {
        channel.command("00");  // takes any unit attention
        store->holds = true;
        channel.write(0, stale);
        settle();
        ASSERT_EQ(store->held.size(), 1U);
    }
    void write_up_to_store(RawChannel& channel) {
        channel.command("00");
        inject(FaultKind::hold_write);
        channel.write(0, stale);
        settle();
        ASSERT_EQ(target->status().held_writes, 1U);
    }
    void release_store() {
        store->release();
        settle();
    }
    bool stale_write_lands() {
        target->clear_faults();
        settle();
        return store->peek(0, stale.size()) == stale;
    }

    Buffer stale = pattern(4 * kKiB, 1);
};

TEST_F(Fencing, EndsTheNexusOnEveryPortAndNoOther) {
    const RawChannel& old = connect(login_for(1, 2));
    const RawChannel& other = connect(login_for(2, 2));
    const RawChannel& fresh = connect(login_for(1, 4), 1);
    EXPECT_EQ(fresh.accepted.value().other_channels, srp::OtherChannels::closed);
    EXPECT_TRUE(old.is_disconnected);
    EXPECT_FALSE(other.is_disconnected);
}

TEST_F(Fencing, WriteThatHasItsDataLandsAfterAMereDisconnect) {
    RawChannel& old = connect(login_for(1, 2));
    write_up_to_store(old);
    old.disconnect();
    settle();
    EXPECT_FALSE(target->status().channels.at(0).is_open);
    EXPECT_TRUE(stale_write_lands());
    EXPECT_TRUE(target->status().channels.empty());
}

TEST_F(Fencing, DropsAWriteThatHasNotReachedTheStoreEvenAfterADisconnect) {
    RawChannel& old = connect(login_for(1, 2));
    write_up_to_store(old);
    old.disconnect();
    settle();
    EXPECT_TRUE(connect(login_for(1, 3), 1).accepted);
    EXPECT_FALSE(stale_write_lands());
    EXPECT_EQ(counters().aborted_tasks, 1U);
}

TEST_F(Fencing, DropsAWriteWhoseDataIsStillInTheNetwork) {
    RawChannel& old = connect(login_for(1, 2));
    old.write(0, pattern(kMiB, 1));
    scheduler.run_for(50us);
    hosts[0].link->inject({.kind = emu::FaultKind::hold});
    settle();
    ASSERT_EQ(target->status().buffer_bytes_in_use, kMiB);
    EXPECT_TRUE(connect(login_for(1, 3), 1).accepted);
    hosts[0].link->clear();
    scheduler.run_for(1s);
    EXPECT_TRUE(store->seen.empty());
}

TEST_F(Fencing, AnswersOnlyWhenAWriteInsideTheStoreHasFinished) {
    RawChannel& old = connect(login_for(1, 2));
    write_into_store(old);
    const RawChannel& fence = connect(login_for(1, 3), 1);
    scheduler.run_for(5s);
    EXPECT_TRUE(is_waiting(fence));
    EXPECT_EQ(target->status().held_logins, 1U);
    EXPECT_TRUE(connect(login_for(2, 2), 1).accepted) << "other nexuses do not wait";
    release_store();
    EXPECT_TRUE(fence.accepted);
    EXPECT_EQ(old.answers.size(), 1U);
}

TEST_F(Fencing, WaitsForTheWriteOfAChannelThatDiedLongAgo) {
    write_into_store(connect(login_for(1, 2)));
    hosts[0].link->inject({.kind = emu::FaultKind::cut});
    scheduler.run_for(90s);
    ASSERT_EQ(counters().dead_channels, 1U);
    const RawChannel& fresh = connect(login_for(1, 4), 1);
    EXPECT_TRUE(is_waiting(fresh));
    release_store();
    EXPECT_TRUE(fresh.accepted);
}

TEST_F(Fencing, StopsALongCommandAfterTheStepThatIsInTheStore) {
    RawChannel& old = connect(login_for(1, 2));
    copy_bytes(stale, old.memory(0, stale.size()));
    store->holds = true;
    old.direct("93 00 0000000000000000 00001000", srp::DataDirection::to_target, 0, 512);
    settle();
    const RawChannel& fence = connect(login_for(1, 3), 1);
    release_store();
    EXPECT_TRUE(fence.accepted);
    EXPECT_EQ(store->seen.size(), 1U);
}

TEST_F(Fencing, RejectsAnEvenEpochThatIsNotTheHighest) {
    const RawChannel& current = connect(login_for(1, 6));
    EXPECT_EQ(latest_epoch_told(connect(login_for(1, 6), 1)), 6U);
    EXPECT_EQ(latest_epoch_told(connect(login_for(1, 4))), 6U);
    EXPECT_FALSE(current.is_disconnected);
    connect(login_for(1, 9));
    EXPECT_EQ(latest_epoch_told(connect(login_for(1, 8))), 9U);
    EXPECT_EQ(counters().stale_logins, 3U);
}

TEST_F(Fencing, HigherEpochSupersedesALoginThatIsHeld) {
    write_into_store(connect(login_for(1, 2)));
    const RawChannel& early_fence = connect(login_for(1, 3), 1);
    const RawChannel& superseded = connect(login_for(1, 4));
    const RawChannel& latest = connect(login_for(1, 6), 1);
    EXPECT_TRUE(is_waiting(early_fence) && is_waiting(latest));
    release_store();
    EXPECT_EQ(latest_epoch_told(superseded), 6U);
    EXPECT_TRUE(early_fence.accepted);
    EXPECT_TRUE(latest.accepted && !latest.is_disconnected);
}

TEST_F(Fencing, LateOddEpochSucceedsAndLeavesTheNewChannelAlone) {
    RawChannel& current = connect(login_for(1, 4));
    write_into_store(current);
    RawChannel& fence = connect(login_for(1, 3), 1);
    EXPECT_EQ(fence.accepted.value().request_limit, 0);
    EXPECT_EQ(target->status().channels.size(), 1U);
    fence.command("00");
    release_store();
    EXPECT_TRUE(fence.is_disconnected && fence.answers.empty());
    EXPECT_EQ(current.answers.size(), 2U);
    EXPECT_EQ(latest_epoch_told(connect(login_for(1, 4))), 4U);
}

TEST_F(Fencing, SucceedsWhenChannelsAndBuffersAreUsedUp) {
    options.max_channels = 1;
    options.buffer_memory = kMiB;
    write_into_store(connect(login_for(1, 2)));
    EXPECT_EQ(reason_of(connect(login_for(2, 2), 1)), Reason::insufficient_resources);
    EXPECT_TRUE(connect(login_for(2, 3), 1).accepted);
    EXPECT_EQ(counters().fences, 1U);
}

TEST_F(Fencing, ForgetsTheOldestIdleNexusWhenTheTableIsFull) {
    options.max_nexuses = 3;
    connect(login_for(1, 10));
    for (const uint64_t initiator : {2, 3, 4}) {
        connect(login_for(initiator, 11)).disconnect();
        settle();
    }
    EXPECT_EQ(latest_epoch_told(connect(login_for(1, 2))), 10U);
    EXPECT_EQ(latest_epoch_told(connect(login_for(3, 2))), 11U);
    EXPECT_TRUE(connect(login_for(2, 2)).accepted);
}

TEST_F(Fencing, SurvivesAnInitiatorThatGivesUpWaiting) {
    write_into_store(connect(login_for(1, 2)));
    connect(login_for(1, 4), 1).disconnect();
    settle();
    release_store();
    EXPECT_TRUE(target->status().channels.empty());
    EXPECT_TRUE(connect(login_for(1, 6), 1).accepted);
}

TEST_F(Fencing, OldestOfTooManyHeldLoginsMakesWay) {
    write_into_store(connect(login_for(1, 2)));
    const RawChannel& oldest = connect(login_for(1, 3), 1);
    for (int retry = 0; retry < 64; ++retry) {
        connect(login_for(1, 3), 1);
    }
    EXPECT_EQ(reason_of(oldest), Reason::insufficient_resources);
    EXPECT_EQ(target->status().held_logins, 64U);
    release_store();
    EXPECT_TRUE(channels.back().accepted);
}

TEST_F(Fencing, LoginWithoutAnEpochEndsAndDrainsAllUnlessItIsMultichannel) {
    srp::LoginRequest multichannel = login_for(1);
    multichannel.multichannel = true;
    const RawChannel& first = connect(login_for(1));
    RawChannel& second = connect(multichannel, 1);
    EXPECT_EQ(second.accepted.value().other_channels, srp::OtherChannels::kept);
    EXPECT_FALSE(first.is_disconnected);

    write_into_store(second);
    const RawChannel& single = connect(login_for(1));
    EXPECT_TRUE(first.is_disconnected && second.is_disconnected && is_waiting(single));
    release_store();
    EXPECT_EQ(single.accepted.value().other_channels, srp::OtherChannels::closed);
}

TEST_F(Fencing, WhenOffTheTargetIgnoresEpochsAndLetsOldWritesLand) {
    options.fencing = false;
    RawChannel& old = connect(login_for(1, 8));
    write_up_to_store(old);
    EXPECT_EQ(old.answers.begin()->second.sense.value().code, scsi::SenseCode::power_on_or_reset);
    const srp::LoginResponse response = connect(login_for(1, 3)).accepted.value();
    EXPECT_FALSE(response.fencing);
    EXPECT_EQ(response.request_limit, 128);
    EXPECT_TRUE(old.is_disconnected);
    EXPECT_TRUE(stale_write_lands());
}

TEST_F(Fencing, WhenOffALunResetStillStopsTheWriteOfAChannelThatHasGone) {
    options.fencing = false;
    RawChannel& old = connect(login_for(1));
    write_up_to_store(old);
    old.disconnect();
    RawChannel& live = connect(login_for(2), 1);
    const srp::Tag reset = live.manage(srp::TaskFunction::lun_reset);
    settle();
    EXPECT_TRUE(live.is_good(reset));
    EXPECT_FALSE(stale_write_lands());
}

TEST_F(Fencing, TargetCanBeDestroyedWithTasksAndLoginsEverywhere) {
    RawChannel& old = connect(login_for(1, 2));
    write_into_store(old);
    RawChannel& other = connect(login_for(2, 2), 1);
    write_up_to_store(other);
    other.read(0, kMiB);
    const RawChannel& held = connect(login_for(1, 4));
    target.reset();
    settle();
    EXPECT_TRUE(store->held.empty());
    EXPECT_TRUE(other.is_disconnected);
    EXPECT_FALSE(held.accepted);
}

}  // namespace
}  // namespace twinpath::test
