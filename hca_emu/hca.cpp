#include "hca_emu/hca.hpp"

#include "hca_emu/context.hpp"
#include "hca_emu/limits.hpp"

namespace twinpath::emu {
namespace {

verbs::DeviceAttributes attributes_of(verbs::Guid guid) {
    return {
        .provider = "emu",
        .model = std::string(kModel),
        .firmware_version = std::string(kFirmwareVersion),
        .ca_guid = guid,
        .max_queue_pairs = QueuePairTable::kCapacity,
        .max_queue_depth = kMaxQueueDepth,
        .max_segments = kMaxSegments,
        .max_inline_bytes = kMaxInlineBytes,
        .max_completions = kMaxCompletions,
        .max_regions = RegionTable::kCapacity,
        .max_responder_resources = kMaxReadDepth,
        .max_initiator_depth = kMaxReadDepth,
        .has_atomics = true,
        .retransmits_early = true,
        .batches_equal_packets = true,
        .answers_in_turn = true,
        .anchors_connections = true,
    };
}

// Nothing that the link calls here runs a consumer's code, which could destroy the link.
class Hca final : public verbs::Device,
                  public std::enable_shared_from_this<Hca>,
                  private LinkObserver {
public:
    Hca(Scheduler& scheduler, std::unique_ptr<Link> port_link, const HcaOptions& options)
        : parts_(scheduler, std::move(port_link), options),
          engine_(parts_.engine),
          attributes_(attributes_of(engine_.guid)) {
        link().set_observer(this);
    }
    ~Hca() override { link().set_observer(nullptr); }

    const verbs::DeviceAttributes& attributes() const override { return attributes_; }

    verbs::PortAttributes query_port() const override {
        return {
            .state = link().has_carrier() ? verbs::PortState::active : verbs::PortState::down,
            .address = link().address(),
            .max_mtu = std::max(verbs::Mtu::b4096, engine_.port.active_mtu()),
            .active_mtu = engine_.port.active_mtu(),
            .max_message_size = kMaxMessageSize,
            .gid_count = 1,
        };
    }

    Result<IpAddress> query_gid(uint32_t index) const override {
        if (index != 0) {
            return Error{Errc::invalid_argument, "the port has only one GID; ask for index 0"};
        }
        return link().address();
    }

    Result<std::unique_ptr<verbs::Context>> open_ca(const verbs::OpenOptions& options) override {
        return open_context(shared_from_this(), parts_, Privilege::privileged, options);
    }

    Result<std::unique_ptr<verbs::Context>> um_open_ca(const verbs::OpenOptions& options) override {
        return open_context(shared_from_this(), parts_, Privilege::user, options);
    }

    verbs::DeviceUsage usage() const override {
        return {
            .contexts = parts_.contexts.size(),
            .protection_domains = engine_.protection_domains,
            .completion_queues = engine_.completion_queues,
            .queue_pairs = engine_.queue_pairs.size(),
            .memory_regions = engine_.regions.size(),
            .dma_mappings = engine_.iommu.live_mappings(),
        };
    }

    uint64_t dma_faults() const override { return engine_.counters.dma_faults; }

    std::vector<verbs::Counter> counters() const override {
        std::vector<verbs::Counter> all = engine_.counters.list();
        std::ranges::move(link().counters(), std::back_inserter(all));
        return all;
    }

    cm::ConnectionManager& connections() { return parts_.connections; }

private:
    Link& link() const { return engine_.port.link(); }

    void on_packet(const InboundPacket& inbound) override {
        Counters& counters = engine_.counters;
        ++counters.packets_received;
        wire::Packet packet;
        switch (wire::parse(inbound.bytes, packet)) {
            case wire::Defect::none:
                dispatch(inbound, packet);
                break;
            case wire::Defect::length:
                ++counters.dropped_bad_length;
                break;
            case wire::Defect::version:
                ++counters.dropped_bad_version;
                break;
            case wire::Defect::partition:
                ++counters.dropped_bad_partition;
                break;
            case wire::Defect::opcode:
                ++counters.dropped_bad_opcode;
                break;
        }
    }

    void dispatch(const InboundPacket& inbound, const wire::Packet& packet) {
        if (packet.destination == kManagementQueuePair) {
            parts_.management.on_packet(inbound.source, packet);
        } else if (QueuePair* const* queue_pair =
                       engine_.queue_pairs.find(to_underlying(packet.destination), kQpNumberBits)) {
            (*queue_pair)->on_packet(inbound, packet);
        } else {
            ++engine_.counters.dropped_unknown_qp;
        }
    }

    void on_writable() override { engine_.port.resume(); }

    void on_carrier_change(bool up) override {
        for (ResourceOwner& context : parts_.contexts) {
            context.raise(up ? verbs::EventKind::port_active : verbs::EventKind::port_down);
        }
        engine_.port.resume();
    }

    void on_queue_pair_fault() override {
        engine_.queue_pairs.for_each([](uint64_t, QueuePair* pair) { pair->fail_if_connected(); });
    }

    HcaParts parts_;
    Engine& engine_;
    verbs::DeviceAttributes attributes_;
};

}  // namespace

std::shared_ptr<verbs::Device> create_hca(Scheduler& scheduler, std::unique_ptr<Link> link,
                                          const HcaOptions& options) {
    return std::make_shared<Hca>(scheduler, std::move(link), options);
}

cm::ConnectionManager& connection_manager_of(verbs::Device& device) {
    return dynamic_cast<Hca&>(device).connections();
}

}  // namespace twinpath::emu
