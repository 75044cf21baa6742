#pragma once

#include <gmock/gmock.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <cstring>
#include <span>
#include <string>

// For a process with three HCAs. Two are the tests', and the last is for their children.
namespace twinpath::test {

constexpr int kPatienceMs = 20'000;
constexpr int kEveryRight = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                            IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

// Null, with errno, if it cannot be opened.
ibv_context* open_hca(size_t index);
bool becomes_readable(int fd, int milliseconds = kPatienceMs);
// Runs `twinpath fault` with these words.
void inject_fault(const std::string& words);

// A context with one RC queue pair, in RESET. Closing the context frees the rest.
struct End {
    explicit End(size_t hca, uint32_t depth = 4);
    End(const End&) = delete;
    ~End() { ibv_close_device(context); }

    void connect_to(const End& peer, uint8_t retry_count = 7, uint8_t timeout = 20);
    ibv_sge segment(uint32_t length = 8) {
        return {reinterpret_cast<uintptr_t>(memory.data()), length, region->lkey};
    }
    // Gives what ibv_post_send() does. An RDMA or atomic goes to the peer's memory.
    int post(ibv_wr_opcode opcode, const End& peer, unsigned flags = IBV_SEND_SIGNALED);
    int post_receive();
    ibv_wc next_completion() const;
    ibv_qp_state state() const;
    ibv_async_event next_event() const;

    ibv_context* context;
    ibv_pd* domain;
    ibv_comp_channel* channel;
    ibv_cq* completions;
    std::array<uint64_t, 512> memory{};
    ibv_mr* region;
    ibv_qp* queue_pair;
};

struct ConnectedEnds : testing::Test {
    ConnectedEnds() {
        client.connect_to(server);
        server.connect_to(client);
    }

    End client{0};
    End server{1};
};

}  // namespace twinpath::test
