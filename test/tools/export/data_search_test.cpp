#include "tools/export/helper/data_search.hpp"

#include <gtest/gtest.h>

#include <fstream>

#include "test/support/results.hpp"
#include "test/tools/common/workspace.hpp"
#include "transport/io/bytes.hpp"

namespace twinpath::test {
namespace {

using exports::places_to_search;
using exports::SearchDepth;

uint64_t bytes_searched(uint64_t disk_size, SearchDepth depth = SearchDepth::thorough) {
    uint64_t total = 0;
    uint64_t previous_end = 0;
    for (const ByteRange& place : places_to_search(disk_size, depth)) {
        EXPECT_TRUE(previous_end <= place.start && place.start < place.end);
        EXPECT_EQ((place.start | place.end) % 4096, 0U);
        total += place.end - place.start;
        previous_end = place.end;
    }
    EXPECT_EQ(previous_end, disk_size);
    return total;
}

TEST(DataSearch, CoversAllOfASmallDiskAndABoundedPartOfAnyOther) {
    for (const uint64_t size : {4 * kKiB, 65 * kMiB + 4 * kKiB, kGiB}) {
        EXPECT_EQ(bytes_searched(size), size);
    }
    for (const uint64_t size : {kGiB + 4 * kKiB, 3000 * kGiB, UINT64_MAX - 4095}) {
        EXPECT_LE(bytes_searched(size), kGiB);
        EXPECT_LE(bytes_searched(size, SearchDepth::essential), 64 * kMiB);
    }
}

TEST(DataSearch, CoversWherePartitionsAndBackupsLive) {
    constexpr uint64_t kSize = 3000 * kGiB;
    const std::vector<ByteRange> places = places_to_search(kSize, SearchDepth::thorough);
    for (const uint64_t offset : {kMiB, 27 * (128 * kMiB), 49 * (128 * kMiB) + kMiB, kSize / 4,
                                  256 * kGiB, 100 * kGiB + kMiB + kKiB, kSize - 8 * kKiB}) {
        EXPECT_TRUE(std::ranges::any_of(places, [&](const ByteRange& place) {
            return place.start <= offset && offset < place.end;
        })) << offset;
    }
}

using SlowDisk = Workspace;

TEST_F(SlowDisk, HasOnlyItsEssentialPlacesReadInTime) {
    constexpr uint64_t kSize = 128 * kMiB;
    const std::string disk = path("disk");
    const auto put_byte_at = [&](uint64_t offset) {
        std::fstream(disk, std::ios::in | std::ios::out).seekp(static_cast<off_t>(offset)).put('x');
    };
    ASSERT_TRUE(succeeds("truncate -s 128M disk"));
    put_byte_at(50 * kMiB + 1);
    EXPECT_EQ(must(exports::find_data(disk, kSize)), 50 * kMiB + 1);
    EXPECT_EQ(must(exports::find_data(disk, kSize, {.thorough = -1s})), std::nullopt);
    put_byte_at(kSize - 1);
    EXPECT_EQ(must(exports::find_data(disk, kSize, {.thorough = -1s})), kSize - 1);
    EXPECT_TRUE(fails_with(exports::find_data(disk, kSize, {.essential = -1s}), Errc::timed_out));
}

}  // namespace
}  // namespace twinpath::test
