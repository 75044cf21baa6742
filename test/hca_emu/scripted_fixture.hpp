#pragma once

#include <fmt/core.h>

#include "test/hca_emu/testbed.hpp"

// A reliable connection to a peer whose packets are written out by hand.
namespace twinpath::test {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr size_t kPeerMtu = 256;
constexpr uint32_t kPeerQueuePair = 0x11;
constexpr uint32_t kTheirs = 0x100;  // the first PSN of the peer's requests
constexpr uint32_t kOurs = 0x500;

enum WireOpcode : uint8_t {
    send_middle = 0x01,
    send_only = 0x04,
    write_first = 0x06,
    write_last = 0x08,
    write_only = 0x0a,
    read_request = 0x0c,
    read_first = 0x0d,
    read_middle = 0x0e,
    read_last = 0x0f,
    read_only = 0x10,
    acknowledge = 0x11,
    fetch_add = 0x14,
    congestion_notification = 0x81,
};

inline std::string rdma_header(RemoteAddress remote, size_t length) {
    return fmt::format("{:016x}{:08x}{:08x}", remote.address, to_underlying(remote.key), length);
}

// The opcode and the PSN of each packet, and the syndrome of an acknowledgement.
inline std::vector<std::string> summarise(const std::vector<Buffer>& packets) {
    std::vector<std::string> lines;
    for (const Buffer& packet : packets) {
        std::string& line = lines.emplace_back(
            fmt::format("{:02x} {:x}", to_underlying(packet[0]), load<Be24>(packet, 9)->get()));
        if (to_underlying(packet[0]) == acknowledge) {
            line += fmt::format(" {:02x}", to_underlying(packet[12]));
        }
    }
    return lines;
}

struct Scripted : testing::Test {
    explicit Scripted(const HostOptions& options = {}) : host(network, "10.0.0.1", options) {
        start();
    }

    void start(const InitAttributes& init = {}, uint8_t rnr_retry_count = kRetryForever) {
        QueuePair& queue_pair = *side.queue_pair;
        queue_pair.move_to_reset();
        must(queue_pair.move_to_init(init));
        must(queue_pair.move_to_ready_to_receive({.peer = ip("10.0.0.2"),
                                                  .peer_queue_pair = QpNumber{kPeerQueuePair},
                                                  .expected_psn = Psn(kTheirs),
                                                  .mtu = Mtu::b256,
                                                  .responder_resources = 4}));
        must(queue_pair.move_to_ready_to_send(
            {.first_psn = Psn(kOurs), .initiator_depth = 2, .rnr_retry_count = rnr_retry_count}));
    }

    std::string base_header(WireOpcode opcode, uint32_t psn, bool ack_request = true) const {
        return fmt::format("{:02x}00ffff 00{:06x} {:02x}{:06x}", to_underlying(opcode),
                           to_underlying(side.queue_pair->number()), ack_request ? 0x80 : 0, psn);
    }
    void send(WireOpcode opcode, uint32_t psn, const std::string& headers = {}, size_t size = 0) {
        peer.send(host.address, base_header(opcode, psn) + headers, pattern(size, psn));
    }
    void send_empty_write(uint32_t psn) { send(write_only, psn, rdma_header({}, 0)); }
    void send_read(uint32_t psn, size_t length) {
        send(read_request, psn, rdma_header(memory.region.remote(), length));
    }
    std::vector<std::string> heard(Duration wait = 500us) { return summarise(peer.receive(wait)); }

    void expect_refusal(const std::string& nak, EventKind event) {
        EXPECT_THAT(heard(), ElementsAre(nak));
        EXPECT_EQ(side.state(), QpState::error);
        ASSERT_FALSE(host.events.empty());
        EXPECT_EQ(host.events.back().kind, event);
        EXPECT_EQ(host.events.back().object_context, &side);
        EXPECT_TRUE(memory.is_untouched());
        start();
    }

    Network network;
    Host host;
    ScriptedPeer peer{network, "10.0.0.2"};
    Side side{host};
    Memory memory{host, kMiB, 1};
};

}  // namespace twinpath::test
