#pragma once

#include <vector>

#include "tools/target/host_list.hpp"
#include "tools/target/imitation.hpp"
#include "transport/io/address.hpp"
#include "transport/io/time.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::target {

constexpr size_t kMaxPorts = 32;
constexpr uint32_t kMaxLunNumber = 4095;
constexpr uint32_t kMaxRequestLimit = 1024;
constexpr uint32_t kMinIuSize = 64;
constexpr uint32_t kMaxIuSize = 68 * kKiB;
constexpr uint32_t kMinTransferLimit = 4 * kKiB;
constexpr uint32_t kMaxTransferLimit = 8 * kMiB;

// What a port grants to each channel.
struct PortLimits {
    uint32_t request_limit = 128;
    uint32_t max_initiator_iu = 8276;
    bool immediate_data = true;
    uint32_t max_transfer = kMiB;  // a multiple of 4 KiB
};

struct TargetOptions {
    // The target port ID, which all ports share, is this twice.
    verbs::Guid guid{};
    // Tells this Target from every other, and from its own next start. Random, and not 0.
    uint64_t instance = 0;
    // For ports that are not given their own.
    PortLimits limits;

    // An empty list allows all. A login must pass both, and then `screen_peer` if there is one.
    std::vector<IpAddress> allowed_addresses;
    std::vector<srp::PortId> allowed_initiators;
    std::function<Result<void>(const IpAddress&)> screen_peer;
    // Whether a peer that does not pass may still come in for the LUNs that name it.
    std::function<bool(const IpAddress&)> may_be_guest;

    // A peer is an address. Commands wait for buffers; logins beyond a limit are rejected.
    uint32_t max_channels = 512;
    uint32_t max_channels_per_peer = 64;
    size_t buffer_memory = 256 * kMiB;
    size_t buffer_memory_per_peer = 64 * kMiB;
    // How many nexuses are remembered, with their epochs. The longest unused is forgotten first.
    uint32_t max_nexuses = 4096;

    // A channel that has been quiet for the interval is probed, and closed if that goes unanswered.
    Duration probe_interval = 5s;
    Duration dead_channel_timeout = 60s;

    // See srp::FencingSupport and kernel_cache_incarnation().
    uint64_t cache_incarnation = 0;

    // The rest imitate other targets.
    // If false, epochs are ignored and no login waits for old tasks, as with Linux. Nor is there a
    // VpdPage::twinpath_node.
    bool fencing = true;
    // Responses carry no credits. Best tried with a small request limit.
    bool credits_only_by_request = false;
    // LUN and capacity changes go to Twinpath's initiators as AER_REQ, not as unit attentions.
    bool announce_by_async_event = false;
    Imitation imitation;
};

struct LunOptions {
    uint32_t block_size = 512;  // or 4096
    bool read_only = false;
    HostList allowed;
};

}  // namespace twinpath::target
