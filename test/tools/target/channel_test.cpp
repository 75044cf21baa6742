#include "test/tools/target/raw_initiator.hpp"
#include "transport/io/random.hpp"

namespace twinpath::test {
namespace {

using scsi::Opcode;
using scsi::SenseCode;
using srp::DataDirection;
using srp::Tag;
using srp::TaskFunction;
using target::FaultKind;

constexpr uint8_t kTaskAborted = 0x40;

class Channel : public SrpFixture {
protected:
    RawChannel& open(size_t path = 0) { return connect(login_for(1 + path, 2), path); }

    const RawChannel::Answer& await(RawChannel& channel, Tag tag) {
        EXPECT_TRUE(scheduler.run_until([&] { return channel.answers.contains(tag); }, 5s));
        return channel.answers.at(tag);
    }
    bool succeeds(RawChannel& channel, Tag tag) {
        await(channel, tag);
        return channel.is_good(tag);
    }
    SenseCode sense_of(RawChannel& channel, Tag tag) {
        return await(channel, tag).sense.value_or(scsi::Sense{}).code;
    }
};

// Pieces of 512 bytes in falling order of address, of which the command carries the first few.
struct ScatteredBuffer {
    static constexpr size_t kTableOffset = 12 * kMiB;

    ScatteredBuffer(RawChannel& owner, size_t count) : channel(owner) {
        for (size_t i = 0; i < count; ++i) {
            table.push_back(channel.describe(offset_of(i), 512));
        }
    }

    static size_t offset_of(size_t piece) { return 8 * kMiB - piece * kKiB; }

    Tag transfer(Opcode opcode, size_t carried) {
        const ConstBytes table_bytes = std::as_bytes(std::span(table));
        copy_bytes(table_bytes, channel.memory(kTableOffset, table_bytes.size()));
        const auto length = static_cast<uint32_t>(table.size() * 512);
        return channel.command(transfer_cdb(opcode, 0, length),
                               {.direction = opcode == Opcode::read_16 ? DataDirection::from_target
                                                                       : DataDirection::to_target,
                                .format = srp::DataFormat::indirect,
                                .length = length,
                                .descriptors = std::span(table).first(carried),
                                .table = channel.describe(kTableOffset, table_bytes.size())});
    }

    void scatter(ConstBytes data) {
        for (size_t i = 0; i < table.size(); ++i) {
            copy_bytes(data.subspan(i * 512, 512), channel.memory(offset_of(i), 512));
        }
    }
    bool holds(ConstBytes data) const {
        for (size_t i = 0; i < table.size(); ++i) {
            if (!same_bytes(data.subspan(i * 512, 512), channel.memory(offset_of(i), 512))) {
                return false;
            }
        }
        return true;
    }

    RawChannel& channel;
    std::vector<srp::Descriptor> table;
};

TEST_F(Channel, MovesDataOfEverySizeUpToEachPortsLimit) {
    second_port_limits = {.max_transfer = 8 * kMiB};
    RawChannel& narrow = open(0);
    RawChannel& wide = open(1);
    for (const size_t size : {size_t{512}, 4 * kKiB + 512, kMiB}) {
        const Buffer data = pattern(size, size);
        ASSERT_TRUE(succeeds(narrow, narrow.write(512, data)));
        ASSERT_TRUE(succeeds(wide, wide.read(512, size)));
        EXPECT_TRUE(same_bytes(wide.memory(512, size), data));
    }
    EXPECT_EQ(sense_of(narrow, narrow.read(0, kMiB + 512)), SenseCode::invalid_field_in_cdb);
    const Buffer largest = pattern(8 * kMiB, 1);
    ASSERT_TRUE(succeeds(wide, wide.write(0, largest)));
    EXPECT_TRUE(same_bytes(store->peek(0, largest.size()), largest));
    EXPECT_EQ(narrow.credits, 128);
}

TEST_F(Channel, ReadsAMemoryLunWithoutABuffer) {
    start_target();
    must(target->add_lun(1, must(target::open_memory_store(kMiB, 2))));
    RawChannel& writer = open(0);
    RawChannel& reader = open(1);
    writer.lun = reader.lun = 1;
    const Buffer data = pattern(kMiB, 1);
    ASSERT_TRUE(succeeds(writer, writer.write(0, data)));
    const Tag read = reader.read(0, kMiB);
    scheduler.run_for(30us);
    EXPECT_EQ(target->status().luns.at(1).io.reads, 1U);
    EXPECT_EQ(target->status().buffer_bytes_in_use, 0U);
    must(target->remove_lun(1));
    ASSERT_TRUE(succeeds(reader, read));
    EXPECT_TRUE(same_bytes(reader.memory(0, kMiB), data));
}

TEST_F(Channel, WritesOnlyTheBytesItHasAndReportsTheRest) {
    RawChannel& channel = open();
    const Buffer before = pattern(255, 1);
    copy_bytes(before, channel.memory(0, 255));
    const auto answer =
        await(channel, channel.direct("12 00 00 00ff", DataDirection::from_target, 0, 255));
    EXPECT_EQ(answer.residual.kind, srp::Residual::Kind::underflow);
    EXPECT_EQ(answer.residual.bytes, 159U);
    EXPECT_TRUE(same_bytes(channel.memory(96, 159), ConstBytes(before).subspan(96)));
}

TEST_F(Channel, TakesImmediateDataOnlyWhereItWasGranted) {
    second_port_limits = {.immediate_data = false};
    const Buffer data = pattern(8 * kKiB, 1);
    const auto immediate = [&](size_t length) {
        return srp::DataBuffer{.direction = DataDirection::to_target,
                               .format = srp::DataFormat::immediate,
                               .length = static_cast<uint32_t>(length),
                               .immediate = ConstBytes(data).first(length)};
    };
    const std::string write = transfer_cdb(Opcode::write_16, 0, data.size());
    RawChannel& without = open(1);
    EXPECT_EQ(sense_of(without, without.command(write, immediate(data.size()))),
              SenseCode::invalid_field_in_iu);
    RawChannel& with = open(0);
    EXPECT_TRUE(succeeds(with, with.command(write, immediate(data.size()))));
    EXPECT_EQ(store->peek(0, data.size()), data);
    EXPECT_TRUE(succeeds(with, with.command("41 00 00000100 00 0020", immediate(512))));
    EXPECT_EQ(store->peek(size_t{0x11f} * 512, 512), pattern(512, 1));
}

TEST_F(Channel, FollowsWholeAndPartialTablesLongerThanItsSendQueue) {
    options.limits.request_limit = 2;
    RawChannel& channel = open();
    const std::vector<std::pair<size_t, size_t>> cases{{3, 3}, {255, 255}, {2000, 12}, {40, 0}};
    for (const auto& [pieces, carried] : cases) {
        ScatteredBuffer buffer(channel, pieces);
        const Buffer data = pattern(pieces * 512, pieces);
        buffer.scatter(data);
        ASSERT_TRUE(succeeds(channel, buffer.transfer(Opcode::write_16, carried)));
        EXPECT_TRUE(same_bytes(store->peek(0, data.size()), data));
        buffer.scatter(Buffer(data.size()));
        ASSERT_TRUE(succeeds(channel, buffer.transfer(Opcode::read_16, carried)));
        EXPECT_TRUE(buffer.holds(data));
    }
}

TEST_F(Channel, RefusesTablesThatDoNotAddUpOrAreTooLong) {
    options.limits.max_transfer = 8 * kMiB;
    RawChannel& channel = open();
    ScatteredBuffer short_table(channel, 8);
    short_table.table.back().length = 511;
    for (const size_t carried : {8, 2}) {
        const auto answer = await(channel, short_table.transfer(Opcode::write_16, carried));
        EXPECT_EQ(answer.code, srp::ResponseCode::invalid_fields);
        EXPECT_EQ(answer.sense.value().code, SenseCode::invalid_field_in_iu);
    }
    ScatteredBuffer long_table(channel, 4097);
    EXPECT_FALSE(succeeds(channel, long_table.transfer(Opcode::write_16, 1)));
    EXPECT_TRUE(store->seen.empty());
    EXPECT_EQ(channel.credits, 128);
}

TEST_F(Channel, WriteWithABadKeyHalfWayLeavesTheStoreAlone) {
    RawChannel& channel = open();
    ScatteredBuffer buffer(channel, 8);
    buffer.table[5].key = buffer.table[5].key.get() + 0x1000;
    buffer.transfer(Opcode::write_16, 8);
    settle();
    EXPECT_TRUE(target->status().channels.empty());
    EXPECT_TRUE(store->seen.empty());
}

TEST_F(Channel, ClosesOnGarbageAndCountsIt) {
    const std::vector<Buffer> messages{Buffer(3), Buffer(64, std::byte{0x77}), Buffer(9000),
                                       from_hex("41000000 00000000 0000000000000005")};
    uint64_t count = 0;
    for (const Buffer& message : messages) {
        RawChannel& channel = connect(login_for(1));
        channel.send_bytes(message);
        settle();
        EXPECT_TRUE(channel.is_disconnected);
        EXPECT_EQ(counters().protocol_errors, ++count);
    }
}

TEST_F(Channel, ClosesWhenCreditsAreOverspent) {
    options.limits.request_limit = 4;
    RawChannel& channel = open();
    store->holds = true;
    while (channel.credits > 0) {
        channel.read(0, 512);
    }
    settle();
    EXPECT_EQ(target->status().deepest_queue, 4U);
    EXPECT_FALSE(channel.is_disconnected);
    channel.read(0, 512);
    settle();
    EXPECT_TRUE(channel.is_disconnected);
    EXPECT_EQ(counters().protocol_errors, 1U);
}

TEST_F(Channel, CanReturnCreditsOnlyByRequest) {
    options.limits.request_limit = 2;
    options.credits_only_by_request = true;
    RawChannel& channel = open();
    for (int i = 0; i < 20; ++i) {
        ASSERT_TRUE(scheduler.run_until([&] { return channel.credits > 0; }, 1s));
        EXPECT_EQ(await(channel, channel.command("00")).credits, 0);
    }
    settle();
    EXPECT_EQ(channel.credits, 2);
    EXPECT_GE(channel.credit_requests, 10U);
}

TEST_F(Channel, ReturnsStarvedCreditsWhenTheFaultEnds) {
    RawChannel& channel = open();
    must(target->inject_fault({.kind = FaultKind::credit_starvation, .duration = 1s}));
    channel.command("00");
    channel.command("00");
    settle();
    EXPECT_EQ(channel.credits, 126);
    scheduler.run_for(1s);
    EXPECT_EQ(channel.credits, 128);
}

TEST_F(Channel, LogsOutOnePort) {
    const RawChannel& kept = open(0);
    const RawChannel& ended = open(1);
    must(target->inject_fault({.kind = FaultKind::logout, .port = 1}));
    settle();
    EXPECT_TRUE(ended.was_logged_out && ended.is_disconnected);
    EXPECT_FALSE(kept.is_disconnected);
}

TEST_F(Channel, AnnouncesChangesByEventOnlyToTwinpathInitiators) {
    options.announce_by_async_event = true;
    RawChannel& ours = open();
    RawChannel& foreign = connect(login_for(9), 1);
    EXPECT_EQ(sense_of(foreign, foreign.command("00")), SenseCode::power_on_or_reset);
    must(target->add_lun(3, std::make_shared<TestStore>(kMiB, 2)));
    must(target->resize_lun(3, 2 * kMiB));
    settle();
    ASSERT_EQ(ours.events.size(), 2U);
    EXPECT_EQ(ours.events[0].second.code, SenseCode::luns_changed);
    EXPECT_EQ(ours.events[1].second.code, SenseCode::capacity_changed);
    EXPECT_EQ(ours.events[1].first, srp::lun_from_number(3));
    EXPECT_TRUE(succeeds(ours, ours.command("00")));
    EXPECT_TRUE(foreign.events.empty());
    EXPECT_EQ(sense_of(foreign, foreign.command("00")), SenseCode::luns_changed);
}

TEST_F(Channel, RegistrationOutlivesALogin) {
    RawChannel& before = open();
    const auto reserve_out = [&](RawChannel& channel, std::string_view cdb, std::string_view keys) {
        copy_bytes(from_hex(keys), channel.memory(0, 24));
        return succeeds(channel, channel.direct(cdb, DataDirection::to_target, 0, 24));
    };
    ASSERT_TRUE(reserve_out(before, "5f 00 00 0000 00000018", "0000000000000000 000000000000000a"));
    RawChannel& after = connect(login_for(1, 4));
    EXPECT_TRUE(reserve_out(after, "5f 01 03 0000 00000018", "000000000000000a"));
    EXPECT_EQ(target->status().luns.at(0).reservation, scsi::ReservationType::exclusive_access);
}

TEST_F(Channel, ClosesAfterAMinuteOfSilenceButNotAfterAStall) {
    const RawChannel& healthy = open(0);
    open(1);
    scheduler.stall_for(10min);
    hosts[1].link->inject({.kind = emu::FaultKind::cut});
    scheduler.run_for(50s);
    EXPECT_EQ(target->status().channels.size(), 2U);
    scheduler.run_for(20s);
    EXPECT_EQ(target->status().channels.size(), 1U);
    scheduler.run_for(5min);
    EXPECT_FALSE(healthy.is_disconnected);
    EXPECT_EQ(counters().dead_channels, 1U);
}

TEST_F(Channel, DeadChannelLeavesBuffersForOthers) {
    options.buffer_memory = options.buffer_memory_per_peer = 4 * kMiB;
    RawChannel& dead = open(0);
    RawChannel& live = open(1);
    hosts[0].link->inject({.kind = emu::FaultKind::cut, .direction = emu::FaultDirection::in});
    for (size_t i = 0; i < 8; ++i) {
        dead.read(i * kMiB, kMiB);
    }
    settle();
    EXPECT_EQ(target->status().buffer_bytes_in_use, 2 * kMiB);
    EXPECT_TRUE(succeeds(live, live.write(0, pattern(kMiB, 1))));
}

TEST_F(Channel, SmallCommandsCannotStarveALargeOneOfItsBuffer) {
    options.buffer_memory = kMiB;
    RawChannel& small = open(0);
    RawChannel& large = open(1);
    std::optional<Tag> read;
    for (int round = 0; round < 1000 && !(read && large.is_good(*read)); ++round) {
        while (small.credits > 0) {
            small.read(0, 4 * kKiB);
        }
        scheduler.run_for(5us);
        if (round == 10) {
            read = large.read(0, kMiB);
        }
    }
    EXPECT_TRUE(large.is_good(read.value()));
    EXPECT_GT(counters().buffer_waits, 0U);
}

TEST_F(Channel, EndsEveryRequestOnceUnderLossAbortsAndShortageOfBuffers) {
    constexpr int32_t kCredits = 8;
    options.limits.request_limit = kCredits;
    options.buffer_memory = kMiB;
    RawChannel& channel = open();
    hosts[0].link->inject({.kind = emu::FaultKind::loss, .probability = 0.05});
    Random random(1);
    const Buffer data = pattern(96 * kKiB, 1);
    std::vector<Tag> must_succeed;
    for (int round = 0; round < 400; ++round) {
        ASSERT_TRUE(scheduler.run_until([&] { return channel.credits >= 2; }));
        const size_t offset = random.below(64) * data.size();
        const Tag tag = random.chance(0.5) ? channel.write(offset, data)
                                           : channel.read(8 * kMiB, 512 << random.below(10));
        scheduler.run_for(random.below(100) * 1us);
        must_succeed.push_back(random.chance(0.3) ? channel.manage(TaskFunction::abort_task, tag)
                                                  : tag);
    }
    scheduler.run_for(10s);
    EXPECT_TRUE(std::ranges::all_of(must_succeed, [&](Tag tag) { return channel.is_good(tag); }));
    EXPECT_EQ(channel.credits, kCredits);
    EXPECT_GT(counters().aborted_tasks, 0U);
    EXPECT_EQ(target->status().buffer_bytes_in_use, 0U);
    for (size_t offset = 0; offset < 64 * data.size(); offset += data.size()) {
        const Buffer stored = store->peek(offset, data.size());
        EXPECT_TRUE(same_bytes(stored, data) || same_bytes(stored, Buffer(data.size())));
    }
}

class TaskManagement : public Channel {};

TEST_F(TaskManagement, AbortOfNoSuchTaskIsDone) {
    RawChannel& channel = open();
    EXPECT_EQ(await(channel, channel.manage(TaskFunction::abort_task, Tag{99})).code,
              srp::ResponseCode::done);
    EXPECT_EQ(await(channel, channel.manage(TaskFunction::clear_aca)).code,
              srp::ResponseCode::unsupported);
    channel.lun = 5;
    EXPECT_EQ(await(channel, channel.manage(TaskFunction::lun_reset)).code,
              srp::ResponseCode::failed);
}

TEST_F(TaskManagement, AbortedTaskGetsNoResponseAndItsCreditComesBack) {
    RawChannel& channel = open();
    inject(FaultKind::hold_write);
    const Tag write = channel.write(0, pattern(512, 1));
    settle();
    EXPECT_EQ(await(channel, channel.manage(TaskFunction::abort_task, write)).credits, 2);
    target->clear_faults();
    settle();
    EXPECT_FALSE(channel.answers.contains(write));
    EXPECT_TRUE(store->seen.empty());
}

TEST_F(TaskManagement, AbortWaitsForTheStoreAndThenLeavesOurMemoryAlone) {
    RawChannel& channel = open();
    const Buffer before = pattern(512, 1);
    copy_bytes(before, channel.memory(0, 512));
    store->holds = true;
    const Tag read = channel.read(0, 512);
    const Tag abort = channel.manage(TaskFunction::abort_task, read);
    const Tag abort_again = channel.manage(TaskFunction::abort_task, read);
    scheduler.run_for(1s);
    EXPECT_TRUE(channel.answers.empty());
    store->release();
    EXPECT_TRUE(succeeds(channel, abort) && succeeds(channel, abort_again));
    EXPECT_FALSE(channel.answers.contains(read));
    EXPECT_TRUE(same_bytes(channel.memory(0, 512), before));
}

TEST_F(TaskManagement, AbortWaitsForTheFetchOfAWriteWhichThenDoesNotLand) {
    RawChannel& channel = open();
    const Tag write = channel.write(0, pattern(kMiB, 1));
    scheduler.run_for(15us);
    ASSERT_TRUE(succeeds(channel, channel.manage(TaskFunction::abort_task, write)));
    EXPECT_EQ(target->status().buffer_bytes_in_use, 0U);
    settle();
    EXPECT_TRUE(store->seen.empty());
}

TEST_F(TaskManagement, LunResetDrainsEveryNexusAndTellsThem) {
    RawChannel& resetter = open(0);
    RawChannel& other = open(1);
    inject(FaultKind::hold_write);
    const Tag own = resetter.write(0, pattern(512, 1));
    settle();
    store->holds = true;
    const Tag foreign = other.write(512, pattern(512, 2));
    settle();
    const Tag reset = resetter.manage(TaskFunction::lun_reset);
    scheduler.run_for(1s);
    EXPECT_TRUE(resetter.answers.empty() && other.answers.empty());
    store->release();
    EXPECT_TRUE(succeeds(resetter, reset));
    EXPECT_EQ(await(other, foreign).status, kTaskAborted);
    EXPECT_FALSE(resetter.answers.contains(own));
    EXPECT_EQ(sense_of(other, other.command("00")), SenseCode::lun_reset);
    EXPECT_EQ(sense_of(resetter, resetter.command("00")), SenseCode::lun_reset);
    EXPECT_EQ(resetter.credits, 128);
}

TEST_F(TaskManagement, LunResetDoesNotWaitForADeadPathWhoseWriteNeverLands) {
    RawChannel& dead = open(0);
    RawChannel& live = open(1);
    hosts[0].link->inject({.kind = emu::FaultKind::cut, .direction = emu::FaultDirection::in});
    const Tag write = dead.write(0, pattern(4 * kKiB, 1));
    settle();
    EXPECT_TRUE(succeeds(live, live.manage(TaskFunction::lun_reset)));
    hosts[0].link->clear();
    EXPECT_EQ(await(dead, write).status, kTaskAborted);
    EXPECT_TRUE(store->seen.empty());
}

TEST_F(TaskManagement, AbortTaskSetSparesOtherNexusesAndClearTaskSetDoesNot) {
    RawChannel& channel = open(0);
    RawChannel& other = open(1);
    must(target->inject_fault({.kind = FaultKind::slow, .delay = 1min}));
    channel.read(0, 512);
    const Tag foreign = other.read(0, 512);
    settle();
    EXPECT_EQ(await(channel, channel.manage(TaskFunction::abort_task_set)).credits, 2);
    settle();
    EXPECT_TRUE(other.answers.empty());
    EXPECT_TRUE(succeeds(channel, channel.manage(TaskFunction::clear_task_set)));
    EXPECT_EQ(await(other, foreign).status, kTaskAborted);
}

TEST_F(TaskManagement, ChannelThatWaitsForAResetCanStillBeFenced) {
    RawChannel& resetter = open(0);
    RawChannel& other = open(1);
    store->holds = true;
    const Tag write = other.write(0, pattern(512, 1));
    settle();
    resetter.manage(TaskFunction::lun_reset);
    settle();
    EXPECT_TRUE(connect(login_for(1, 3)).accepted);
    store->release();
    EXPECT_EQ(await(other, write).status, kTaskAborted);
}

}  // namespace
}  // namespace twinpath::test
