#include "test/mpio/stack_test.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::test {
namespace {

using mpio::Allocation;

class BlockStatus : public StackTest {
protected:
    using Extents = std::vector<mpio::Extent>;

    void SetUp() override {
        target.options.imitation.script = [this](uint32_t, uint32_t, const srp::Cdb& cdb) {
            const bool is_asked = cdb[0] == to_underlying(scsi::Opcode::service_action_in_16) &&
                                  cdb[1] == scsi::kGetLbaStatusAction;
            return is_asked ? answer : std::nullopt;
        };
    }

    Extents map(uint64_t offset, uint64_t length, size_t room = 8) {
        Extents extents(room);
        Io io;
        io.operation = Operation::block_status;
        io.offset = offset;
        io.length = length;
        io.extents = extents;
        disk().submit(io);
        EXPECT_EQ(finish(io), IoStatus::ok);
        return {io.extents.begin(), io.extents.end()};
    }

    void answer_with(const std::string& descriptors, const std::string& length = "00000100") {
        answer = {.status = scsi::Status::good};
        const Buffer bytes = from_hex(length + "00000000" + descriptors);
        for (const std::byte byte : bytes) {
            answer->data.push_back(to_underlying(byte));
        }
    }

    std::optional<target::ScriptedAnswer> answer;
};

TEST_F(BlockStatus, TellsDataFromHolesAndFailsOver) {
    start();
    write(kMiB, older);
    prefer(0);
    host->hcas[0].fault("cut");
    EXPECT_EQ(map(512, 2 * kMiB), (Extents{{kMiB - 512, Allocation::zeros},
                                           {4 * kKiB, Allocation::data},
                                           {kMiB + 512 - 4 * kKiB, Allocation::zeros}}));
    EXPECT_EQ(map(0, kDiskSize, 1), (Extents{{kMiB, Allocation::zeros}}));
}

TEST_F(BlockStatus, HoleIsZerosOnlyIfTheLunPromisesIt) {
    target.add_lun(0, kDiskSize).discards = target::Unmapping::leaves_anything;
    start();
    EXPECT_EQ(map(0, kMiB), (Extents{{kMiB, Allocation::hole}}));
}

TEST_F(BlockStatus, LunThatIsNotThinIsAllData) {
    target.add_lun(0, kDiskSize).discards = target::Unmapping::nothing;
    start();
    EXPECT_EQ(map(0, kMiB), (Extents{{kMiB, Allocation::data}}));
}

TEST_F(BlockStatus, RefusalMeansAllData) {
    start();
    using scsi::SenseKey;
    for (const scsi::Sense sense :
         {scsi::Sense{SenseKey::illegal_request, scsi::SenseCode::invalid_opcode},
          scsi::Sense{SenseKey::illegal_request, scsi::SenseCode::invalid_field_in_cdb},
          scsi::Sense{SenseKey::medium_error}}) {
        const scsi::FixedSense bytes = scsi::encode(sense);
        answer = {.sense = {bytes.begin(), bytes.end()}};
        EXPECT_EQ(map(0, kDiskSize), (Extents{{kDiskSize, Allocation::data}}));
    }
    EXPECT_EQ(disk().failed_requests(), 0U);
}

TEST_F(BlockStatus, AnswerThatMakesNoSenseMeansAllData) {
    start();
    const std::string hole = "0000000000000008 00000004 01000000";
    for (const std::string& descriptors :
         std::vector<std::string>{"", "0000000000000008 00000004 01",
                                  "0000000000000009 00000004 01000000",  // later blocks
                                  "0000000000000004 00000004 01000000",  // earlier ones
                                  "0000000000000008 00000000 01000000",
                                  hole + "000000000000000a 00000004 00000000",  // an overlap
                                  hole + "000000000000000d 00000004 01000000",  // a gap
                                  "0000000000000008 00000008 02000000",         // anchored
                                  "0000000000000008 00000008 04000000"}) {      // unknown
        answer_with(descriptors);
        EXPECT_EQ(map(4 * kKiB, 4 * kKiB), (Extents{{4 * kKiB, Allocation::data}})) << descriptors;
    }
    answer_with(hole, "00000004");
    EXPECT_EQ(map(4 * kKiB, 4 * kKiB), (Extents{{4 * kKiB, Allocation::data}}));
}

TEST_F(BlockStatus, AnswerIsCutToTheRangeAskedFor) {
    start();
    answer_with("0000000000000000 0000000a 01000000 000000000000000a ffffffff 03000000");
    EXPECT_EQ(map(4 * kKiB, 4 * kKiB),
              (Extents{{kKiB, Allocation::zeros}, {3 * kKiB, Allocation::data}}));
}

}  // namespace
}  // namespace twinpath::test
