#include "tools/lab/check/checker.hpp"

#include <thread>

#include "test/support/results.hpp"
#include "tools/lab/check/stamp.hpp"
#include "tools/lab/check/verdict.hpp"

namespace twinpath::lab {
namespace {

using testing::HasSubstr;

constexpr size_t kFakeDiskSize = 256 * kKiB;

// A disk in memory. `misbehave` sees each transfer first, and completes it if it sets its error.
struct FakeDisk {
    Bytes at(const Transfer& transfer) {
        return Bytes(bytes).subspan(transfer.offset, transfer.data.size());
    }

    // Whether this is a write over data that the checker wrote.
    bool is_overwrite(const Transfer& transfer) {
        return transfer.kind == Transfer::Kind::write &&
               inspect_sector(at(transfer).first(kSectorSize), 1).kind ==
                   SectorContents::Kind::stamped;
    }

    std::vector<std::byte> bytes = std::vector(kFakeDiskSize, std::byte{0x55});
    std::optional<std::byte> trimmed_to = std::byte{0};
    bool is_silent = false;
    std::function<void(Transfer&)> misbehave = [](Transfer&) {};
};

class FakeMedium final : public Medium {
public:
    explicit FakeMedium(FakeDisk& disk) : disk_(disk) {}

    Traits traits() const override {
        return {.size = disk_.bytes.size(), .largest_transfer = 16 * kKiB};
    }
    Result<void> wait(Duration /*limit*/) override { return {}; }

    Result<void> submit(Transfer& transfer) override {
        disk_.misbehave(transfer);
        if (transfer.error || disk_.is_silent) {
            return {};
        }
        if (transfer.kind == Transfer::Kind::read) {
            copy_bytes(disk_.at(transfer), transfer.data);
        } else if (transfer.kind == Transfer::Kind::write) {
            copy_bytes(transfer.data, disk_.at(transfer));
        } else if (transfer.kind == Transfer::Kind::trim && disk_.trimmed_to) {
            std::ranges::fill(disk_.at(transfer), *disk_.trimmed_to);
        }
        transfer.error = 0;
        return {};
    }

private:
    FakeDisk& disk_;
};

class CheckerTest : public testing::Test {
protected:
    void exercise(uint64_t requests = 1500) {
        if (!checker) {
            checker = test::must(Checker::create(std::make_unique<FakeMedium>(disk), options));
        }
        const uint64_t goal = result().requests() + requests;
        checker->exercise([&] { return result().requests() < goal; }, [] {});
    }

    std::string problems_at_end() {
        checker->read_everything([] {});
        return CheckVerdict{result()}.problems();
    }

    // Does this instead of the first overwrite.
    void on_first_overwrite(const std::function<void(Transfer&)>& instead) {
        disk.misbehave = [this, instead, has_struck = false](Transfer& transfer) mutable {
            if (disk.is_overwrite(transfer) && !std::exchange(has_struck, true)) {
                transfer.error = 0;
                instead(transfer);
            }
        };
    }

    // One that holds the checker's data, and does not count as trimmed.
    Bytes written_sector() {
        for (size_t offset = 0;; offset += kSectorSize) {
            const Bytes sector = Bytes(disk.bytes).subspan(offset, kSectorSize);
            if (inspect_sector(sector, 1).kind == SectorContents::Kind::stamped) {
                return sector;
            }
        }
    }

    const CheckResult& result() const { return checker->result(); }

    FakeDisk disk;
    CheckOptions options{.seed = 7, .queue_depth = 4};
    std::unique_ptr<Checker> checker;
};

TEST_F(CheckerTest, PassesASoundDiskWhateverATrimLeaves) {
    for (const auto left :
         std::to_array<std::optional<std::byte>>({std::byte{0}, std::byte{0xff}, {}})) {
        disk.trimmed_to = left;
        checker.reset();
        ++options.run;
        exercise();
        EXPECT_FALSE(result().passed(false)) << "not before all has been read again";
        EXPECT_EQ(problems_at_end(), "no damage");
        EXPECT_TRUE(result().passed(false));
        EXPECT_GT(result().trims, 0U);
        EXPECT_GT(result().flushes, 0U);
    }
}

TEST_F(CheckerTest, NamesALostWriteWithAnySeed) {
    for (options.seed = 0; options.seed < 20; ++options.seed) {
        disk = {};
        checker.reset();
        uint64_t offset = 0;
        on_first_overwrite([&](Transfer& transfer) { offset = transfer.offset; });
        exercise(300);
        ASSERT_EQ(problems_at_end(), "1 lost");
        EXPECT_EQ(result().findings.front().offset, offset);
        EXPECT_FALSE(result().passed(true));
    }
}

TEST_F(CheckerTest, NamesATornWrite) {
    on_first_overwrite([&](Transfer& transfer) {
        copy_bytes(transfer.data.first(3 * kSectorSize), disk.at(transfer));
    });
    exercise();
    ASSERT_EQ(problems_at_end(), "1 torn");
    EXPECT_THAT(result().findings.front().detail, HasSubstr("1536 of its"));
}

TEST_F(CheckerTest, NamesAMisdirectedWrite) {
    exercise();
    const Bytes source = written_sector();
    copy_bytes(source, Bytes(disk.bytes).last(kSectorSize));
    ASSERT_EQ(problems_at_end(), "1 misdirected");
    EXPECT_EQ(result().findings.front().offset, kFakeDiskSize - kSectorSize);
    EXPECT_EQ(
        result().findings.front().detail.find("found data meant for offset " +
                                              std::to_string(source.data() - disk.bytes.data())),
        0U);
}

TEST_F(CheckerTest, NamesOneFlippedBit) {
    exercise();
    written_sector()[300] ^= std::byte{4};
    EXPECT_EQ(problems_at_end(), "1 corrupt");
}

// The run ends right after the slow write, so only the checker's own reaction can expose its copy.
TEST_F(CheckerTest, SupersedesASlowWriteSoThatItsGhostIsStale) {
    exercise();
    std::vector<std::byte> ghost;
    Bytes place;
    on_first_overwrite([&](Transfer& transfer) {
        ghost.assign(transfer.data.begin(), transfer.data.end());
        place = disk.at(transfer);
        copy_bytes(ghost, place);
        std::this_thread::sleep_for(15ms);
    });
    checker->exercise([&] { return ghost.empty(); }, [] {});
    copy_bytes(ghost, place);
    EXPECT_EQ(problems_at_end(), "1 stale");
}

TEST_F(CheckerTest, SupersedesAFarSlowerFollowUpToo) {
    options.queue_depth = 1;
    std::vector<uint64_t> offsets;
    const auto started = std::chrono::steady_clock::now();
    disk.misbehave = [&](Transfer& transfer) {
        if (transfer.kind != Transfer::Kind::write) {
            return;
        }
        offsets.push_back(transfer.offset);
        if (offsets.size() <= 2) {
            std::this_thread::sleep_for(15ms + 2 * (std::chrono::steady_clock::now() - started));
        }
    };
    exercise(0);
    checker->exercise([&] { return offsets.empty(); }, [] {});
    ASSERT_GE(offsets.size(), 3U);
    EXPECT_THAT(offsets, testing::Each(offsets.front()));
}

TEST_F(CheckerTest, LetsAFailedWriteLandInPartButFailsForTheError) {
    on_first_overwrite([&](Transfer& transfer) {
        copy_bytes(transfer.data.first(kSectorSize), disk.at(transfer));
        transfer.error = EIO;
    });
    exercise();
    EXPECT_EQ(problems_at_end(), "no damage, 1 I/O error");
    EXPECT_FALSE(result().passed(false));
    EXPECT_TRUE(result().passed(true));
}

TEST_F(CheckerTest, FailsIfTheLastReadsDoOrDeliverNothing) {
    for (const int error : {EIO, 0}) {
        disk = {};
        checker.reset();
        exercise(300);
        disk.misbehave = [error](Transfer& transfer) { transfer.error = error; };
        problems_at_end();
        EXPECT_FALSE(result().passed(true));
    }
}

TEST_F(CheckerTest, GivesUpOnADiskThatHangs) {
    options.io_timeout = 5ms;
    disk.is_silent = true;
    exercise();
    EXPECT_THAT(CheckVerdict{result()}.headline(), HasSubstr("has not completed in 5ms"));
    EXPECT_FALSE(result().passed(true));
}

TEST(ExtentTest, TakesZerosAfterAConfirmedWriteForALateTrim) {
    std::vector<std::byte> data(4 * kKiB);
    Extent extent(0, 4 * kKiB);
    extent.begin_trim();
    stamp_sectors(data, {1, 0, extent.begin_write()});
    extent.acknowledge_write();
    ASSERT_FALSE(extent.judge(data, 1));
    std::ranges::fill(data, std::byte{0});
    EXPECT_EQ(extent.judge(data, 1).value().damage, Damage::stale);
    EXPECT_FALSE(extent.judge(data, 1)) << "it is reported once";
}

}  // namespace
}  // namespace twinpath::lab
