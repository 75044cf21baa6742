#include "tools/export/exported_disk.hpp"

#include <gmock/gmock.h>

#include <deque>

#include "test/tools/export/fake_device.hpp"
#include "transport/io/sim_scheduler.hpp"

namespace twinpath::test {
namespace {

using mpio::IoStatus;
using mpio::Operation;

struct TestRequest final : mpio::Request {
    void on_complete(IoStatus result) override {
        EXPECT_FALSE(status) << "completed twice";
        status = result;
    }

    Buffer data;
    std::optional<IoStatus> status;
};

struct Bench {
    explicit Bench(const mpio::Geometry& geometry = {.size = 16 * kMiB, .can_trim = true},
                   uint64_t seed = 1)
        : device(scheduler, geometry, "naa.1", seed) {}

    TestRequest& submit(Operation operation, uint64_t offset, uint64_t length, bool fua = false) {
        TestRequest& request = requests.emplace_back();
        request.operation = operation;
        request.offset = offset;
        request.length = length;
        request.force_unit_access = fua;
        if (operation == Operation::read || operation == Operation::write) {
            request.data = pattern(length, requests.size());
            request.buffer = request.data.data();
        }
        disk.submit(request);
        EXPECT_FALSE(request.status) << "completed inside submit()";
        return request;
    }

    void settle() {
        EXPECT_TRUE(scheduler.run_until([&] { return disk.requests_in_flight() == 0; }));
    }

    std::optional<IoStatus> run(Operation operation, uint64_t offset, uint64_t length,
                                bool fua = false) {
        const TestRequest& request = submit(operation, offset, length, fua);
        settle();
        return request.status;
    }

    SimScheduler scheduler;
    FakeDevice device;
    exports::ExportedDisk disk{scheduler, device};
    std::deque<TestRequest> requests;
};

void apply_to_model(const TestRequest& request, uint64_t block, Buffer& model) {
    const uint64_t end = request.offset + request.length;
    if (request.operation == Operation::write) {
        copy_bytes(request.data, Bytes(model).subspan(request.offset));
    } else if (request.operation == Operation::write_zeroes) {
        std::fill_n(model.data() + request.offset, request.length, std::byte{0});
    } else {
        for (uint64_t at = (request.offset + block - 1) / block * block; at + block <= end;
             at += block) {
            std::fill_n(model.data() + at, block, FakeDevice::kTrimmed);
        }
    }
}

TEST(ExportedDisk, OverlappingUnalignedChangesTakeEffectInArrivalOrder) {
    constexpr std::array kChanges{Operation::write, Operation::write, Operation::write_zeroes,
                                  Operation::trim};
    for (uint64_t seed = 0; seed < 100; ++seed) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        Random random(seed);
        const uint32_t block = seed % 2 == 0 ? 512 : 4096;
        Buffer model(size_t{24} * block);
        Bench bench({.size = model.size(), .block_size = block, .can_trim = true}, seed);
        const auto submit_somewhere = [&](Operation operation) -> TestRequest& {
            const uint64_t grain = random.chance(0.3) ? block : 1;
            const uint64_t offset = random.below(model.size()) / grain * grain;
            const uint64_t length = random.below(uint64_t{4} * block) / grain * grain;
            return bench.submit(operation, offset, std::min(length, model.size() - offset));
        };

        for (int count = 0; count < 60; ++count) {
            apply_to_model(submit_somewhere(kChanges[random.below(kChanges.size())]), block, model);
            bench.scheduler.run_for(random.below(30) * 1us);
        }
        bench.settle();
        ASSERT_TRUE(same_bytes(bench.device.contents(0, model.size()), model));

        for (int count = 0; count < 10; ++count) {
            const TestRequest& read = submit_somewhere(Operation::read);
            bench.settle();
            ASSERT_TRUE(same_bytes(read.data, Bytes(model).subspan(read.offset, read.length)));
        }
        for (const TestRequest& request : bench.requests) {
            ASSERT_EQ(request.status, IoStatus::ok);
        }
    }
}

TEST(ExportedDisk, OnlyChangesToTheSameBlockWait) {
    Bench bench;
    bench.submit(Operation::write, 0, 512);
    bench.submit(Operation::write, 512, 512);
    bench.submit(Operation::read, 0, 1024);
    bench.submit(Operation::flush, 0, 0);
    bench.submit(Operation::write, 1023, 1);
    EXPECT_EQ(bench.device.queued(), 4U);
    bench.settle();
}

TEST(ExportedDisk, WriteWaitsForALongChangeThatBeganFarBeforeIt) {
    Bench bench;
    bench.submit(Operation::write_zeroes, 0, 16 * kMiB);
    const TestRequest& write = bench.submit(Operation::write, 15 * kMiB, 512);
    EXPECT_EQ(bench.device.queued(), 1U);
    bench.settle();
    EXPECT_TRUE(same_bytes(bench.device.contents(15 * kMiB, 512), write.data));
}

TEST(ExportedDisk, FailedReadOfAnEdgeWritesNothingAndFreesTheBlock) {
    Bench bench;
    bench.device.fail_with(IoStatus::device_error);
    EXPECT_EQ(bench.run(Operation::write, 100, 2000), IoStatus::device_error);
    EXPECT_EQ(bench.device.count(Operation::write), 0U);
    bench.device.fail_with(IoStatus::ok);
    EXPECT_EQ(bench.run(Operation::write, 100, 2000), IoStatus::ok);
}

TEST(ExportedDisk, ForceUnitAccessCoversEdgesAndZeroes) {
    Bench bench;
    bench.run(Operation::write, 100, 2000, true);
    EXPECT_EQ(bench.device.count(Operation::write), 3U);
    for (const FakeDevice::Record& record : bench.device.completed) {
        EXPECT_EQ(record.force_unit_access, record.operation == Operation::write);
    }
    bench.run(Operation::write_zeroes, 100, 2000, true);
    EXPECT_EQ(bench.device.completed.back().operation, Operation::flush);
}

TEST(ExportedDisk, InvalidRequestsNeverReachTheDevice) {
    Bench bench({.size = kMiB});
    EXPECT_EQ(bench.run(Operation::read, kMiB - 1, 2), IoStatus::invalid_request);
    EXPECT_EQ(bench.run(Operation::write, UINT64_MAX, 2), IoStatus::invalid_request);
    EXPECT_EQ(bench.run(Operation::trim, 0, 512), IoStatus::invalid_request);
    EXPECT_TRUE(bench.device.completed.empty());

    Bench read_only({.size = kMiB, .read_only = true});
    EXPECT_EQ(read_only.run(Operation::write_zeroes, 0, 512), IoStatus::read_only);
    EXPECT_TRUE(read_only.device.completed.empty());
}

TEST(ExportedDisk, TellsWhenNothingIsInFlight) {
    Bench bench;
    bench.device.stall();
    bench.submit(Operation::write, 0, 512);
    bool idle = false;
    bench.disk.when_idle([&] { idle = true; });
    bench.scheduler.run_for(1s);
    EXPECT_FALSE(idle);
    bench.device.resume();
    EXPECT_TRUE(bench.scheduler.run_until([&] { return idle; }));
}

}  // namespace
}  // namespace twinpath::test
