#include "transport/ibverbs/locked_memory.hpp"

#include <gtest/gtest.h>

#include "transport/io/bytes.hpp"

namespace twinpath::test {
namespace {

using ibverbs::LockedMemory;

TEST(LockedMemory, ChunksAreSmallerUnderASmallLimit) {
    EXPECT_EQ(LockedMemory(SIZE_MAX).chunk_size(), kMiB);
    EXPECT_EQ(LockedMemory(8 * kMiB).chunk_size(), 256 * kKiB);
    EXPECT_EQ(LockedMemory(0).chunk_size(), 64 * kKiB);
}

TEST(LockedMemory, PoolsDivideWhatRegionsAndTheReserveLeave) {
    LockedMemory books(8 * kMiB);
    const LockedMemory::Entry first = books.enter_pool();
    EXPECT_EQ(books.chunks_for_each_pool({}), 24);
    {
        const LockedMemory::Entry second = books.enter_pool();
        const LockedMemory::Entry buffers = books.enter_region(2 * kMiB);
        EXPECT_EQ(books.chunks_for_each_pool({}), 8);
        const LockedMemory::Entry the_rest = books.enter_region(6 * kMiB);
        EXPECT_EQ(books.chunks_for_each_pool({}), 1);
    }
    EXPECT_EQ(books.chunks_for_each_pool({}), 24);
}

TEST(LockedMemory, ARefusalMakesPoolsGiveWayForAWhile) {
    LockedMemory books(SIZE_MAX);
    const LockedMemory::Entry pool = books.enter_pool();
    std::array<LockedMemory::Entry, 7> chunks;
    std::ranges::generate(chunks, [&] { return books.enter_chunk(); });
    const Instant refused = Instant() + 1s;
    books.note_refusal(kMiB, refused);
    EXPECT_EQ(books.chunks_for_each_pool(refused + 9s), 6);
    EXPECT_EQ(books.chunks_for_each_pool(refused + 10s), 64);
}

}  // namespace
}  // namespace twinpath::test
