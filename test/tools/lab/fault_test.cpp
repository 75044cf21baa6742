#include "test/support/network.hpp"
#include "test/support/pattern.hpp"
#include "test/support/results.hpp"
#include "test/support/stack.hpp"
#include "tools/lab/observation.hpp"

namespace twinpath::lab {
namespace {

TEST(StackFaultTest, AQueuePairErrorFailsOnePathAndNoRequest) {
    test::Stack stack;
    stack.options.policy = mpio::Policy::failover;
    stack.start();
    const test::Buffer data(64 * kKiB, std::byte{7});
    const test::Io& write = stack.submit_write(0, data);
    stack.scheduler.run_for(250us);  // until some of the data has left
    stack.host->hcas[0].fault("qp-error");
    stack.scheduler.run_for(1us);

    Observation observation;
    observation.update(stack.disk(), stack.scheduler.now());
    EXPECT_TRUE(observation.shows("hca0", "failed"));
    EXPECT_TRUE(observation.shows("hca1", "up"));
    EXPECT_TRUE(observation.shows("disk", "degraded"));
    EXPECT_TRUE(observation.has_doubt);
    EXPECT_EQ(stack.finish(write), mpio::IoStatus::ok);
    EXPECT_EQ(stack.read(0, data.size()), data);
    stack.await_paths(2);
    EXPECT_THAT(stack.host->hcas[0].link->active_faults(), testing::IsEmpty());
}

TEST(StackFaultTest, TheTargetHoldsAsManyWritesAsItIsAskedTo) {
    test::Stack stack;
    stack.start();
    stack.target.fault("hold-write count 3");
    for (uint64_t block = 0; block < 5; ++block) {
        stack.submit_write(block * 512, test::Buffer(512));
    }
    stack.scheduler.run_for(100ms);
    EXPECT_EQ(stack.target.status().held_writes, 3U);
    EXPECT_EQ(stack.disk().requests_in_flight(), 3U);
}

TEST(StackFaultTest, ALinkFaultsSeedDecidesWhatIsLost) {
    const auto losses = [](uint64_t link_seed, const std::string& seed) {
        test::Stack stack;
        const test::SimHca hca = stack.make_hca(0, 99);
        hca.link->reseed(link_seed);
        hca.fault("loss 50% seed " + seed);
        const test::Buffer packet(64);
        const ConstBytes piece = packet;
        std::vector<uint64_t> dropped;
        for (int sent = 0; sent < 32; ++sent) {
            hca.link->try_send({hca.link->address(), {&piece, 1}});
            dropped.push_back(test::value_of(hca.link->counters(), "fault_dropped"));
        }
        return dropped;
    };
    EXPECT_EQ(losses(1, "5"), losses(2, "5"));
    EXPECT_NE(losses(1, "5"), losses(1, "6"));
}

}  // namespace
}  // namespace twinpath::lab
