// A program of its own, because it replaces the allocator.

#include <cstdlib>

#include "test/hca_emu/testbed.hpp"

namespace {
size_t allocations = 0;
}  // namespace

void* operator new(size_t size) {
    ++allocations;
    if (void* memory = std::malloc(size)) {
        return memory;
    }
    throw std::bad_alloc();
}

void operator delete(void* memory) noexcept {
    std::free(memory);
}

void operator delete(void* memory, size_t /*size*/) noexcept {
    std::free(memory);
}

namespace twinpath::test {
namespace {

using SteadyState = ConnectedPair;

TEST_F(SteadyState, MappingRegisteringAndTransferringAllocateNothing) {
    Memory local(a, 64 * kKiB, 1);
    Buffer buffer(local.bytes.size());
    const LocalSegment source = local.all();
    size_t successes = 0;
    const auto run_rounds = [&](int count) {
        for (int round = 0; round < count; ++round) {
            const DmaMapping mapping = b.map(buffer);
            const MemoryRegion region = must(b.domain->fast_register(mapping, kAllAccess));
            const LocalSegment target = region.local(0, buffer.size());
            must(server.queue_pair->post_receive({.segments = {&target, 1}}));
            for (const Opcode opcode : {Opcode::rdma_write, Opcode::rdma_read, Opcode::send}) {
                must(client.queue_pair->post_send(
                    {.opcode = opcode, .segments = {&source, 1}, .remote = region.remote()}));
            }
            network.settle();
            std::array<Completion, 4> completions;
            const size_t sent = client.completions->poll(completions);
            server.completions->poll(std::span(completions).subspan(sent));
            successes += std::ranges::count_if(completions, [](const Completion& completion) {
                return completion.status == WorkStatus::success &&
                       completion.queue_pair_context != nullptr;
            });
        }
    };
    run_rounds(10);
    const size_t after_warming_up = allocations;
    run_rounds(2000);
    EXPECT_EQ(allocations, after_warming_up);
    EXPECT_EQ(successes, 4 * 2010);
}

}  // namespace
}  // namespace twinpath::test
