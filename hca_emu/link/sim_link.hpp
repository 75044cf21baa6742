#pragma once

#include <memory>

#include "hca_emu/link/link.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::emu {

struct SimLinkOptions {
    // What route_mtu() reports. Larger packets to or from this link vanish.
    verbs::Mtu mtu = verbs::Mtu::b4096;
    // Payload that arrives at one instant beyond this is dropped. The default is what fits a
    // socket buffer of 208 KiB, half of which goes to the kernel's overhead.
    size_t receive_capacity = 104 * kKiB;
    // Payload that arrives at one instant beyond this is marked, as by a switch with ECN.
    size_t marking_threshold = SIZE_MAX;
    // One way, for the packets that this link sends.
    Duration latency = 10us;
    // Up to this much more, drawn from the seed for each burst. Packets stay in order.
    Duration jitter = 0us;
    // try_send() refuses more packets than this in one pass of the scheduler.
    size_t send_queue_packets = 64;
};

// Joins links inside one process, on the scheduler's time. A packet to an address at which no
// link is attached vanishes. Links may outlive the network.
class SimNetwork : Pinned {
public:
    SimNetwork(Scheduler& scheduler, uint64_t seed);

    // Fails while another link has the address.
    Result<std::unique_ptr<Link>> attach(IpAddress address, SimLinkOptions options = {});

private:
    class SimLink;
    struct Switch;

    std::shared_ptr<Switch> switch_;
};

}  // namespace twinpath::emu
