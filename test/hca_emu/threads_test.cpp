// HCAs whose links run on several threads, on real sockets. It is the program that TSan checks.

#include <deque>
#include <set>

#include "hca_emu/hca.hpp"
#include "hca_emu/link/roce_link.hpp"
#include "test/support/network.hpp"
#include "test/support/pattern.hpp"
#include "test/support/results.hpp"
#include "transport/io/loop_thread.hpp"

namespace twinpath::test {
namespace {

using namespace verbs;

constexpr Duration kPatience = 60s;
constexpr size_t kMessageSize = 300 * kKiB + 1;

std::vector<std::unique_ptr<LoopThread>> start_threads(size_t count) {
    std::vector<std::unique_ptr<LoopThread>> threads;
    while (threads.size() < count) {
        threads.push_back(must(LoopThread::start("test")));
    }
    return threads;
}

struct ThreadedHost {
    ThreadedHost(EventLoop& loop, uint32_t host, size_t thread_count)
        : address(loopback_address(host)),
          threads(start_threads(thread_count - 1)),
          device(emu::create_hca(
              loop, must(emu::open_roce_link(loop, {.address = address, .more_threads = threads})),
              {.seed = host, .threads = thread_count})) {}

    uint64_t counter(std::string_view name) const { return value_of(device->counters(), name); }

    IpAddress address;
    std::vector<std::unique_ptr<LoopThread>> threads;
    std::shared_ptr<Device> device;
    std::unique_ptr<Context> context = must(device->um_open_ca({}));
    std::unique_ptr<ProtectionDomain> domain = must(context->create_protection_domain(nullptr));
};

struct ThreadedEnd {
    ThreadedEnd(ThreadedHost& host, uint64_t seed)
        : bytes(pattern(kMessageSize, seed)),
          region(must(host.domain->register_memory(
              bytes, {Access::local_write, Access::remote_read, Access::remote_write}))),
          completions(must(host.context->create_completion_queue({.capacity = 16}))),
          queue_pair(must(host.domain->create_queue_pair({.send_completions = completions.get(),
                                                          .receive_completions = completions.get(),
                                                          .send_depth = 1}))) {}

    void connect(const IpAddress& peer, const ThreadedEnd& other) const {
        must(queue_pair->move_to_init(
            {.remote_access = {Access::remote_read, Access::remote_write}}));
        must(queue_pair->move_to_ready_to_receive({.peer = peer,
                                                   .peer_queue_pair = other.queue_pair->number(),
                                                   .mtu = Mtu::b4096,
                                                   .responder_resources = 4}));
        must(queue_pair->move_to_ready_to_send(
            {.initiator_depth = 4, .retry_count = kRetryForever}));
    }

    Buffer bytes;
    MemoryRegion region;
    std::unique_ptr<CompletionQueue> completions;
    std::unique_ptr<QueuePair> queue_pair;
};

struct Threads : testing::TestWithParam<std::pair<size_t, size_t>> {
    std::unique_ptr<EventLoop> loop = must(EventLoop::create());
    ThreadedHost a{*loop, 1, GetParam().first};
    ThreadedHost b{*loop, 2, GetParam().second};
};

TEST_P(Threads, EveryQueuePairMovesExactData) {
    std::deque<ThreadedEnd> near;
    std::deque<ThreadedEnd> far;
    for (uint64_t index = 0; index < 8; ++index) {
        near.emplace_back(a, index);
        far.emplace_back(b, 100 + index);
        near.back().connect(b.address, far.back());
        far.back().connect(a.address, near.back());
        const LocalSegment all = near.back().region.local(0, kMessageSize);
        must(near.back().queue_pair->post_send(
            {.opcode = index % 2 == 0 ? Opcode::rdma_write : Opcode::rdma_read,
             .segments = {&all, 1},
             .remote = far.back().region.remote()}));
    }
    for (uint64_t index = 0; index < near.size(); ++index) {
        Completion completion;
        bool has_come = false;
        ASSERT_TRUE(loop->run_until(
            [&] {
                return has_come = has_come || near[index].completions->poll({&completion, 1}) > 0;
            },
            kPatience));
        EXPECT_EQ(completion.status, WorkStatus::success);
        const Buffer expected = pattern(kMessageSize, index % 2 == 0 ? index : 100 + index);
        EXPECT_TRUE(same_bytes(near[index].bytes, expected));
        EXPECT_TRUE(same_bytes(far[index].bytes, expected));
    }
    // The counters of all threads are added up.
    EXPECT_GE(b.counter("link_packets_received"), b.counter("packets_received"));
}

TEST_P(Threads, QueuePairsAreSpreadEvenly) {
    const size_t count = GetParam().first;
    std::deque<ThreadedEnd> ends;
    for (int round = 0; round < 20; ++round) {
        while (ends.size() < count) {
            ends.emplace_back(a, 0);
        }
        std::set<size_t> used;
        for (const ThreadedEnd& end : ends) {
            used.insert(emu::thread_of(end.queue_pair->number(), count));
        }
        EXPECT_EQ(used.size(), count);
        ends.pop_front();
    }
}

TEST_P(Threads, AnotherLinkCannotJoinTheAddress) {
    const auto second =
        emu::open_roce_link(*loop, {.address = a.address, .more_threads = a.threads});
    ASSERT_FALSE(second);
    EXPECT_EQ(second.error().code, Errc::in_use);
}

INSTANTIATE_TEST_SUITE_P(Counts, Threads,
                         testing::Values(std::pair{2, 2}, std::pair{3, 1}, std::pair{4, 3}));

}  // namespace
}  // namespace twinpath::test
