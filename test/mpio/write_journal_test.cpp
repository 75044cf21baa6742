#include "mpio/fence/write_journal.hpp"

#include <gtest/gtest.h>

#include "test/support/pattern.hpp"
#include "transport/io/random.hpp"

namespace twinpath::test {
namespace {

using mpio::WriteJournal;
using Contents = WriteJournal::Contents;

// Random overlapping changes, which land in any order, and flushes in between.
class JournalModel {
public:
    static constexpr uint32_t kBlock = 512;
    static constexpr uint64_t kBlocks = 64;

    explicit JournalModel(uint64_t seed) : random_(seed) {}

    void step() {
        const uint64_t choice = random_.below(10);
        if (random_.below(25) == 0) {
            pass_to_successor();
        } else if (choice == 0) {
            journal->retire(random_.below(acknowledged + 1));
        } else if (choice < 5 || in_flight_.empty()) {
            send();
        } else {
            land_one();
        }
    }

    void drain() {
        while (!in_flight_.empty()) {
            land_one();
        }
    }

    bool finds_all() const {
        for (auto serial = journal->next_unseen(0, acknowledged, Instant::max()); serial;
             serial = journal->next_unseen(*serial + 1, acknowledged, Instant::max())) {
            const WriteJournal::Extent extent = *journal->extent_of(*serial);
            if (!journal->matches(*serial, extent.offset,
                                  ConstBytes(disk).subspan(extent.offset, extent.length))) {
                return false;
            }
        }
        return true;
    }

    WriteJournal::Extent write_last() {
        drain();
        send(Contents::data);
        const WriteJournal::Extent extent{in_flight_[0].offset, in_flight_[0].data.size()};
        land_one(true);
        return extent;
    }

    std::unique_ptr<WriteJournal::Record> record{new WriteJournal::Record};
    std::optional<WriteJournal> journal{std::in_place, *record, kBlock};
    Buffer disk = Buffer(kBlocks * kBlock);
    uint64_t acknowledged = 0;

private:
    struct Sent {
        WriteJournal::Serial serial;
        uint64_t offset;
        Buffer data;
    };

    void send(std::optional<Contents> given = std::nullopt) {
        const Contents contents = given.value_or(static_cast<Contents>(random_.below(3)));
        const uint64_t length = (1 + random_.below(8)) * kBlock;
        const uint64_t offset = random_.below(kBlocks - 8) * kBlock;
        Buffer data =
            contents == Contents::zeros ? Buffer(length) : pattern(length, random_.next());
        in_flight_.push_back(
            {journal->note_sent({offset, length}, contents, data, {}), offset, data});
    }

    // What was in flight may have landed.
    void pass_to_successor() {
        for (const Sent& sent : std::exchange(in_flight_, {})) {
            if (random_.below(2) == 0) {
                copy_bytes(sent.data, Bytes(disk).subspan(sent.offset));
            }
        }
        journal.emplace(*record, kBlock);
    }

    // A change that fails may have landed all the same.
    void land_one(bool must_succeed = false) {
        std::swap(in_flight_[random_.below(in_flight_.size())], in_flight_.back());
        const Sent& sent = in_flight_.back();
        const bool succeeds = must_succeed || random_.below(8) != 0;
        if (succeeds || random_.below(2) == 0) {
            copy_bytes(sent.data, Bytes(disk).subspan(sent.offset));
        }
        succeeds ? journal->note_acknowledged(sent.serial, ++acknowledged)
                 : journal->note_failed(sent.serial);
        in_flight_.pop_back();
    }

    Random random_;
    std::vector<Sent> in_flight_;
};

TEST(Journal, NeverMissesWhatIsThereAndAlwaysMissesABlockThatIsNot) {
    for (uint64_t seed = 1; seed <= 30; ++seed) {
        JournalModel model(seed);
        for (int step = 0; step < 150; ++step) {
            model.step();
            ASSERT_TRUE(model.finds_all()) << "seed " << seed << ", step " << step;
        }
        const WriteJournal::Extent last = model.write_last();
        model.disk[last.offset + last.length - 1] ^= std::byte{1};
        EXPECT_FALSE(model.finds_all()) << "seed " << seed;
        model.journal->retire(model.acknowledged);
        EXPECT_TRUE(model.journal->is_empty()) << "seed " << seed;
    }
}

TEST(Journal, AsksForAFlushAtHalfItsLimitsAndIsFullAtThem) {
    for (const uint64_t length : {uint64_t{512}, kMiB}) {
        const auto record = std::make_unique<WriteJournal::Record>();
        const auto journal = std::make_unique<WriteJournal>(*record, 512);
        const uint64_t limit =
            std::min(WriteJournal::kMaxChanges, WriteJournal::kMaxBytes / length);
        for (uint64_t count = 1; count <= limit; ++count) {
            journal->note_acknowledged(journal->note_sent({0, length}, Contents::zeros, {}, {}),
                                       count);
            ASSERT_EQ(journal->wants_flush(), count >= limit / 2);
            ASSERT_EQ(journal->is_full(), count == limit);
        }
    }
}

}  // namespace
}  // namespace twinpath::test
