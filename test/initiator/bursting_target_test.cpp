// A target that sends all the data that it has been asked for at once, as hardware does.

#include "hca_emu/cm/messages.hpp"
#include "hca_emu/wire/packet.hpp"
#include "initiator/scsi/commands.hpp"
#include "test/support/network.hpp"
#include "test/support/stack.hpp"

namespace twinpath::test {
namespace {

// Puts another maker's GUID into each CM reply.
bool send_as_hardware(emu::Link& link, const emu::OutboundPacket& sent) {
    Buffer bytes(sent.size());
    emu::wire::Packet packet;
    emu::wire::parse(sim::gather(sent, bytes), packet);
    if (packet.operation == emu::wire::Operation::datagram) {
        const verbs::MadHeader header = load<verbs::Mad>(packet.payload)->header;
        if (header.management_class == verbs::ManagementClass::connection_management &&
            header.attribute.get() == to_underlying(emu::cm::Reply::kAttribute)) {
            const size_t reply = packet.payload.data() - bytes.data() + sizeof(header);
            store(bytes, reply + offsetof(emu::cm::Reply, ca_guid), Be64{0x0002c90300001234});
        }
    }
    const ConstBytes whole = bytes;
    return link.try_send({.destination = sent.destination, .pieces = {&whole, 1}});
}

class BurstingTarget : public testing::Test, public Stack {
protected:
    // Its window follows from its own link's capacity, and so is never full.
    SimTarget make_bursting_target(uint8_t number) {
        const emu::SimLinkOptions usual = link_options;
        link_options.receive_capacity = kGiB;
        SimTarget made = make_target(number);
        link_options = usual;
        made.add_lun(0, kDiskSize);
        return made;
    }

    void start_bursting(const sim::Tap& disguise) {
        tap = disguise;
        target.ports.clear();
        target = make_bursting_target(0);
        target.add_lun(1, kDiskSize);
        start();
    }

    void read_at_depth_16(const std::vector<mpio::Disk*>& disks) {
        const Buffer data = pattern(kMiB, 1);
        for (mpio::Disk* each : disks) {
            ASSERT_EQ(write(kMiB, data, each), mpio::IoStatus::ok);
        }
        std::vector<Io*> reads;
        reads.reserve(16);
        for (size_t index = 0; index < 16; ++index) {
            reads.push_back(
                &submit(mpio::Operation::read, kMiB, kMiB, disks[index % disks.size()]));
        }
        for (const Io* each : reads) {
            ASSERT_EQ(finish(*each), mpio::IoStatus::ok);
            ASSERT_TRUE(same_bytes(each->data, data));
        }
    }

    uint64_t overruns() const {
        return value_of(host->hcas[0].device->counters(), "link_receive_overruns") +
               value_of(host->hcas[1].device->counters(), "link_receive_overruns");
    }
};

TEST_F(BurstingTarget, OverrunsTheSocketIfItIsTakenForTwinpath) {
    start_bursting(nullptr);
    read_at_depth_16({&disk()});
    EXPECT_GT(overruns(), 0);
}

TEST_F(BurstingTarget, IsAskedForNoMoreThanTheSocketTakes) {
    start_bursting(send_as_hardware);
    read_at_depth_16({&host->disk(0), &host->disk(1)});
    EXPECT_EQ(overruns(), 0);
}

TEST_F(BurstingTarget, SharesTheSocketWithAnother) {
    start_bursting(send_as_hardware);
    SimTarget second = make_bursting_target(1);
    serve(second);
    for (size_t hca = 0; hca < 2; ++hca) {
        must(host->discovery.add_portal(host->tree.hcas()[hca], second.ports[hca].portal()));
    }
    await_paths(4);
    read_at_depth_16({&host->disk(0), &host->disk(2)});
    EXPECT_EQ(overruns(), 0);
}

TEST_F(BurstingTarget, TheReadsOfALunThatHangsDelayAnotherOnlyOnce) {
    start_bursting(send_as_hardware);
    store().holds = true;
    const Io& stuck = submit(mpio::Operation::read, 0, 8 * kMiB);
    scheduler.run_for(1100ms);

    const Instant began = scheduler.now();
    read_at_depth_16({&host->disk(1)});
    EXPECT_LT(scheduler.now() - began, 400ms);
    EXPECT_FALSE(stuck.status);
    store().release();
    EXPECT_EQ(finish(stuck), mpio::IoStatus::ok);
    EXPECT_EQ(overruns(), 0);
}

TEST_F(BurstingTarget, ACommandThatWaitsForRoomIsHandedBackOnAUnitAttention) {
    struct Recorded final : initiator::Command {
        void on_finished(const initiator::Outcome& outcome) override { end = outcome.kind; }

        Buffer buffer = Buffer(64 * kKiB);
        std::optional<initiator::Outcome::Kind> end;
    };
    start_bursting(send_as_hardware);
    initiator::Path& path = *host->path(0).path;
    store().holds = true;
    std::array<Recorded, 2> reads;
    for (Recorded& each : reads) {
        each.cdb = scsi::read({0, 128});
        each.direction = srp::DataDirection::from_target;
        each.data = each.buffer;
        each.may_be_handed_back = true;
        path.submit(each);
    }
    scheduler.run_for(10ms);
    EXPECT_FALSE(reads[1].end);

    must(target.service->resize_lun(0, 2 * kDiskSize));
    Recorded question;
    path.submit(question);
    scheduler.run_for(10ms);
    EXPECT_EQ(reads[1].end, initiator::Outcome::Kind::not_sent);
    store().release();
    scheduler.run_for(10ms);
    EXPECT_EQ(reads[0].end, initiator::Outcome::Kind::answered);
}

}  // namespace
}  // namespace twinpath::test
