#include "test/tools/target/disk_fixture.hpp"
#include "test/tools/target/store_fixture.hpp"
#include "transport/io/random.hpp"

namespace twinpath::test {
namespace {

class Holes : public Store {
protected:
    TestRequest map(BackingStore& store, size_t max_holes = 1000) {
        TestRequest request(StoreOperation::map, 0, store.size());
        request.max_holes = max_holes;
        store.submit(request);
        wait_until([&] { return request.result.has_value(); });
        EXPECT_EQ(request.result, StoreResult::ok);
        return request;
    }

    std::vector<Pointer> both_stores(uint64_t size) {
        return {must(target::open_memory_store(size, 1)), create("image", size)};
    }
};

TEST_F(Holes, FollowWritesAndDiscardsAndStopAtTheLimit) {
    for (const Pointer& store : both_stores(512 * kMiB)) {
        for (const uint64_t offset : {2 * kMiB, 254 * kMiB}) {
            write(*store, offset, pattern(4 * kMiB, 1));
        }
        perform(*store, {StoreOperation::discard, 2 * kMiB, 2 * kMiB});
        EXPECT_THAT(map(*store).holes,
                    testing::ElementsAre(ByteRange{0, 4 * kMiB}, ByteRange{6 * kMiB, 254 * kMiB},
                                         ByteRange{258 * kMiB, 512 * kMiB}));
        EXPECT_EQ(map(*store, 1).holes.size(), 1U);
        EXPECT_EQ(map(*store, 1).length, 6 * kMiB);
    }
}

TEST_F(Holes, AlwaysReadAsZeros) {
    constexpr uint64_t kSectors = 2049;
    for (const Pointer& store : both_stores(kSectors * 512)) {
        Random random(1);
        for (int round = 0; round < 200; ++round) {
            const uint64_t first = random.below(kSectors);
            const uint64_t length =
                (1 + random.below(std::min<uint64_t>(kSectors - first, 80))) * 512;
            if (round % 2 == 0) {
                write(*store, first * 512, pattern(length, round));
            } else {
                perform(*store, {StoreOperation::discard, first * 512, length});
            }
            for (const ByteRange hole : map(*store).holes) {
                const Buffer zeros(hole.end - hole.start);
                ASSERT_EQ(std::memcmp(read(*store, hole.start, zeros.size()).data(), zeros.data(),
                                      zeros.size()),
                          0);
            }
        }
    }
}

TEST_F(Holes, WhatWasCutOffAFileIsNoHole) {
    const Pointer store = create("image", 16 * kMiB);
    write(*store, 2 * kMiB, pattern(4 * kMiB, 1));
    ASSERT_EQ(truncate(path("image").c_str(), 4 * kMiB), 0);
    EXPECT_THAT(map(*store).holes, testing::ElementsAre(ByteRange{0, 2 * kMiB}));
    write(*store, 14 * kMiB, pattern(2 * kMiB, 1));
    EXPECT_THAT(map(*store).holes, testing::ElementsAre(ByteRange{0, 2 * kMiB}));
}

class LbaStatus : public testing::Test, public DiskRig {
protected:
    DirectTask& status(const Sender& sender, uint64_t block, uint32_t allocation = 1024) {
        return ask(sender, fmt::format("9e 12 {:016x} {:08x} 00 00", block, allocation));
    }
};

TEST_F(LbaStatus, DescribesAllFromTheBlockAskedFor) {
    give(first, "2a 00 00000011 00 0001", pattern(512, 1));
    EXPECT_EQ(status(first, 3).data_in(), from_hex("00000034 00000000"
                                                   "0000000000000003 0000000d 01000000"
                                                   "0000000000000010 00000008 00000000"
                                                   "0000000000000018 000007e8 01000000"));
    EXPECT_EQ(status(first, 17, 24).data_in(),
              from_hex("00000014 00000000 0000000000000011 00000007 00000000"));
    EXPECT_EQ(status(first, 17, 4).data_in(), from_hex("00000014"));
    EXPECT_EQ(status(first, 17, 0).data_in(), Buffer{});
    EXPECT_EQ(status(first, 2048).verdict(), "5/21/00");
}

TEST_F(LbaStatus, HugeLunIsToldInParts) {
    const Sender huge = add_lun(must(target::open_memory_store(3072 * kGiB, 2)));
    EXPECT_EQ(status(huge, 0).data_in(),
              from_hex("00000014 00000000 0000000000000000 00800000 01000000"));
}

TEST_F(LbaStatus, IsAllowedToWhoeverMayRead) {
    reserve_out(first, 0, 0, 0, 1);
    reserve_out(first, 1, 1, 1);
    EXPECT_EQ(status(second, 0).verdict(), "good");
    reserve_out(first, 2, 1, 1);
    reserve_out(first, 1, 3, 1);
    EXPECT_EQ(status(second, 0).verdict(), "18");
}

}  // namespace
}  // namespace twinpath::test
