#pragma once

#include <memory>
#include <string>
#include <vector>

#include "transport/verbs/context.hpp"

namespace twinpath::verbs {

struct DeviceAttributes {
    std::string provider;  // "emu" or "ibverbs"
    std::string model;
    std::string firmware_version;
    Guid ca_guid{};
    uint32_t max_queue_pairs = 0;
    uint32_t max_queue_depth = 0;
    uint32_t max_segments = 0;
    uint32_t max_inline_bytes = 0;
    uint32_t max_completions = 0;
    uint32_t max_regions = 0;
    uint8_t max_responder_resources = 0;
    uint8_t max_initiator_depth = 0;
    bool has_atomics = false;
    // Whether registration is too slow for each I/O, so that queue pairs offer a Staging.
    bool stages_data = false;
    // Whether a lost packet is sent again within milliseconds, not after the whole ACK timeout.
    bool retransmits_early = false;
    // Whether packets of one size that follow each other cost far less than those of mixed sizes.
    bool batches_equal_packets = false;
    // Whether one thread serves all its packets and those of its sibling HCAs. Then none of them
    // can be starved of the CPU while another answers.
    bool answers_in_turn = false;
    // Whether ConnectionOptions::anchor has any effect.
    bool anchors_connections = false;
};

enum class PortState { down, active };

struct PortAttributes {
    PortState state = PortState::down;
    IpAddress address;
    Mtu max_mtu = Mtu::b4096;
    Mtu active_mtu = Mtu::b4096;
    uint32_t max_message_size = 0;
    uint32_t gid_count = 0;
};

struct Counter {
    std::string name;
    uint64_t value = 0;
};

struct DeviceUsage {
    size_t contexts = 0;
    size_t protection_domains = 0;
    size_t completion_queues = 0;
    size_t queue_pairs = 0;
    size_t memory_regions = 0;
    size_t dma_mappings = 0;

    bool operator==(const DeviceUsage&) const = default;
};

// What a provider implements: one HCA with one port. Each open context keeps it alive.
class Device : Pinned {
public:
    virtual ~Device() = default;

    virtual const DeviceAttributes& attributes() const = 0;
    virtual PortAttributes query_port() const = 0;
    virtual Result<IpAddress> query_gid(uint32_t index) const = 0;

    // A privileged context: it also gets DMA addresses, physical and fast registration, and QP1.
    virtual Result<std::unique_ptr<Context>> open_ca(const OpenOptions& options) = 0;
    // A user context: it reaches only memory that it registered.
    virtual Result<std::unique_ptr<Context>> um_open_ca(const OpenOptions& options) = 0;

    virtual DeviceUsage usage() const = 0;
    virtual uint64_t dma_faults() const = 0;
    virtual std::vector<Counter> counters() const = 0;
};

}  // namespace twinpath::verbs
