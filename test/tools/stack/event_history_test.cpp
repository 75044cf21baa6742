#include "tools/host/event_history.hpp"

#include <gtest/gtest.h>

#include "initiator/event_kinds.hpp"

namespace twinpath::test {
namespace {

using host::EventHistory;

TEST(EventHistory, AFloodOfOneKindPushesOutNoOther) {
    EventHistory history{initiator::kEventKinds};
    history.record(initiator::kPathFailedEvent, {"hca0"}, "gone\x1b");
    for (size_t index = 0; index < 2 * EventHistory::kKeptOfEachKind; ++index) {
        history.record(initiator::kPathUpEvent, {}, "up");
    }
    const std::vector<host::Event> kept = history.since(0);
    ASSERT_EQ(kept.size(), 1 + EventHistory::kKeptOfEachKind);
    EXPECT_EQ(kept.front().message, "gone\\x1b");
    EXPECT_EQ(kept.back().sequence, 1 + 2 * EventHistory::kKeptOfEachKind);
    EXPECT_EQ(history.since(kept.back().sequence - 1).size(), 1U);
}

TEST(EventHistory, CountsItsLayersKindsFromZeroAndOthersOnceTheyHappen) {
    constexpr std::array kLayer{events::Kind{"expected", log::Level::debug}};
    EventHistory history{kLayer};
    history.record({"unexpected", log::Level::debug}, {}, "");
    std::string counts;
    for (const EventHistory::Tally& tally : history.tallies()) {
        counts += fmt::format("{}={} ", tally.kind, tally.count);
    }
    EXPECT_EQ(counts, "expected=0 admin=0 unexpected=1 ");
}

}  // namespace
}  // namespace twinpath::test
