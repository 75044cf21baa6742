#include "initiator/scsi/commands.hpp"
#include "test/mpio/script.hpp"
#include "transport/io/log.hpp"

namespace twinpath::test {
namespace {

// A target other than Twinpath's, whose capacity and list change with no unit attention.
class QuietTarget : public StackTest {
protected:
    void SetUp() override {
        target.add_lun(0, kMiB);
        imitate_linux(target, target::Imitation::WriteCache::off);
        target.options.imitation.script = [this](uint32_t lun, uint32_t, const srp::Cdb& cdb) {
            ++commands;
            return answer_to(lun, Opcode{cdb[0]});
        };
    }

    std::optional<target::ScriptedAnswer> answer_to(uint32_t lun, Opcode opcode) const {
        target::ScriptedAnswer answer{.status = scsi::Status::good};
        if (opcode == Opcode::report_luns && lists_only_lun_0) {
            answer.data = {0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
            return answer;
        }
        if (opcode == Opcode{scsi::read_capacity(0)[0]} && lun == halved_lun) {
            answer.data = {0, 0, 0, 0, 0, 0, 0x03, 0xff, 0, 0, 0x02, 0};
            answer.data.resize(initiator::kCapacitySize);
            return answer;
        }
        return std::nullopt;
    }

    bool lists_only_lun_0 = false;
    std::optional<uint32_t> halved_lun;
    size_t commands = 0;
};

TEST_F(QuietTarget, ANewLunIsFoundWhileIdle) {
    target.add_lun(1, kMiB);
    lists_only_lun_0 = true;
    start();
    scheduler.run_for(3s);
    ASSERT_EQ(host->multipath->disks().size(), 1U);
    lists_only_lun_0 = false;
    await([&] { return host->multipath->disks().size() == 2; }, 2s);
}

TEST_F(QuietTarget, GrowthAmongManyLunsIsFoundAtABoundedCost) {
    constexpr uint32_t kLast = 299;
    for (uint32_t number = 1; number <= kLast; ++number) {
        target.add_lun(number, kMiB);
    }
    halved_lun = kLast;
    start();
    const mpio::Disk& last = *host->multipath->disks().at(kLast);
    ASSERT_EQ(last.geometry().size, kMiB / 2);
    commands = 0;
    scheduler.run_for(3s);
    EXPECT_LE(commands, 2 * 3 * 257U);
    halved_lun.reset();
    await([&] { return last.geometry().size == kMiB; }, 4s);
}

TEST_F(QuietTarget, LunsPastTheLimitAreToldOfOnce) {
    target.options.imitation.script = [](uint32_t, uint32_t, const srp::Cdb& cdb) {
        // The start of a list of 1,025.
        const target::ScriptedAnswer list{
            .status = scsi::Status::good,
            .data = {0, 0, 0x20, 8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}};
        return Opcode{cdb[0]} == Opcode::report_luns ? std::optional(list) : std::nullopt;
    };
    static std::vector<std::string> lines;
    lines.clear();
    log::redirect([](log::Level, std::string_view line) { lines.emplace_back(line); });
    start();
    host->multipath->rescan();
    scheduler.run_for(3s);
    log::redirect({});
    EXPECT_THAT(lines, testing::Contains(HasSubstr("has 1025 LUNs")).Times(1));
}

using IdleWatch = ScriptedTest;

// It would clear the attention that tells of another disk under the same number.
TEST_F(IdleWatch, TwinpathsTargetIsNotAskedForItsList) {
    start();
    commands.clear();
    scheduler.run_for(5s);
    EXPECT_FALSE(commands.empty());
    EXPECT_EQ(count_of(Opcode::report_luns), 0);
}

}  // namespace
}  // namespace twinpath::test
