#include "transport/ibverbs/device.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "transport/ibverbs/context.hpp"
#include "transport/ibverbs/provider.hpp"
#include "transport/ibverbs/work_requests.hpp"
#include "transport/io/text.hpp"

namespace twinpath::ibverbs {
namespace {

// libibverbs has no query for this. Creating a queue pair fails on a device that allows less.
constexpr uint32_t kMaxInlineBytes = 64;
constexpr uint8_t kHopLimit = 64;

uint8_t saturated(int count) {
    return static_cast<uint8_t>(std::min(count, UINT8_MAX));
}

IpAddress to_address(const ibv_gid& gid) {
    return {std::to_array(gid.raw)};
}

verbs::DeviceAttributes describe_device(ibv_device& device, const ibv_device_attr& limits) {
    return {.provider = "ibverbs",
            .model = printable(ibv_get_device_name(&device)),
            .firmware_version = text_field(bytes_of(limits.fw_ver)),
            .ca_guid = verbs::Guid{be64toh(limits.node_guid)},
            .max_queue_pairs = static_cast<uint32_t>(limits.max_qp),
            .max_queue_depth = static_cast<uint32_t>(limits.max_qp_wr),
            .max_segments = std::min(static_cast<uint32_t>(limits.max_sge), kMaxSegments),
            .max_inline_bytes = kMaxInlineBytes,
            .max_completions = static_cast<uint32_t>(limits.max_cqe),
            .max_regions = static_cast<uint32_t>(limits.max_mr),
            .max_responder_resources = saturated(limits.max_qp_rd_atom),
            .max_initiator_depth = saturated(limits.max_qp_init_rd_atom),
            .has_atomics = limits.atomic_cap != IBV_ATOMIC_NONE};
}

}  // namespace

Result<std::shared_ptr<verbs::Device>> open_device(EventLoop& loop, const IpAddress& local) {
    const std::string problem = "no RDMA device has the address " + local.to_string();
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) != 0) {
        return system_error(errno, problem + ", as the kernel's RDMA stack cannot be opened",
                            "check that ibv_devices lists a device and that the module rdma_ucm "
                            "is loaded, or use the emulated HCA");
    }
    Owned<rdma_cm_id> anchor(id);
    // Wildcard and loopback addresses bind without choosing a device.
    if (rdma_bind_addr(id, Endpoint{local, 0}.to_socket_address().get()) != 0 ||
        id->verbs == nullptr) {
        return Error{Errc::not_found,
                     problem + "; give an address of an interface that 'rdma link' lists"};
    }
    ibv_device_attr limits{};
    if (const int error = ibv_query_device(id->verbs, &limits)) {
        return system_error(error, "cannot query the RDMA device of " + local.to_string());
    }
    return std::make_shared<Device>(loop, local, std::move(anchor), limits);
}

Device::Device(EventLoop& loop, const IpAddress& address, Owned<rdma_cm_id> anchor,
               const ibv_device_attr& limits)
    : loop_(loop),
      address_(address),
      anchor_(std::move(anchor)),
      attributes_(describe_device(kernel_device(), limits)) {}

verbs::PortAttributes Device::query_port() const {
    ibv_port_attr port{};
    if (ibv_query_port(anchor_->verbs, port_number(), &port) != 0) {
        return {.state = verbs::PortState::down, .address = address_};
    }
    return {
        .state = port.state == IBV_PORT_ACTIVE ? verbs::PortState::active : verbs::PortState::down,
        .address = address_,
        .max_mtu = verbs::mtu_of_code(port.max_mtu),
        .active_mtu = verbs::mtu_of_code(port.active_mtu),
        .max_message_size = port.max_msg_sz,
        .gid_count = static_cast<uint32_t>(port.gid_tbl_len)};
}

Result<IpAddress> Device::query_gid(uint32_t index) const {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(anchor_->verbs, port_number(), index, &entry, 0) != 0) {
        return Error{Errc::not_found, fmt::format("the port has no GID at index {}", index)};
    }
    return to_address(entry.gid);
}

Result<ibv_ah_attr> Device::route_to(const IpAddress& peer) const {
    const uint32_t count = std::min<uint32_t>(query_port().gid_count, UINT8_MAX + 1);
    for (uint32_t index = 0; index < count; ++index) {
        ibv_gid_entry entry{};
        if (ibv_query_gid_ex(anchor_->verbs, port_number(), index, &entry, 0) == 0 &&
            entry.gid_type == IBV_GID_TYPE_ROCE_V2 && to_address(entry.gid) == address_) {
            ibv_ah_attr route{
                .grh = {.sgid_index = static_cast<uint8_t>(index), .hop_limit = kHopLimit},
                .is_global = 1,
                .port_num = port_number()};
            std::ranges::copy(peer.gid, route.grh.dgid.raw);
            return route;
        }
    }
    return Error{Errc::unsupported, address_.to_string() +
                                        " is not a RoCEv2 GID of the port; reach the peer through "
                                        "connect() instead"};
}

Result<std::unique_ptr<verbs::Context>> Device::open_ca(const verbs::OpenOptions& options) {
    return Context::open(shared_from_this(), Privilege::full, options);
}

Result<std::unique_ptr<verbs::Context>> Device::um_open_ca(const verbs::OpenOptions& options) {
    return Context::open(shared_from_this(), Privilege::user, options);
}

verbs::DeviceUsage Device::usage() const {
    verbs::DeviceUsage usage = live_objects_;
    usage.memory_regions = regions_.size();
    usage.dma_mappings = dma_adapter_.live_mappings();
    return usage;
}

std::vector<verbs::Counter> Device::counters() const {
    std::vector<verbs::Counter> counters;
    for (const char* group : {"counters", "hw_counters"}) {
        const std::string directory =
            fmt::format("{}/ports/{}/{}", kernel_device().ibdev_path, port_number(), group);
        std::error_code absent;
        for (const auto& file : std::filesystem::directory_iterator(directory, absent)) {
            verbs::Counter counter{.name = file.path().filename()};
            // "lifespan" is a setting: how long the kernel caches the others.
            if (counter.name != "lifespan" && std::ifstream(file.path()) >> counter.value) {
                counters.push_back(std::move(counter));
            }
        }
    }
    std::ranges::sort(counters, {}, &verbs::Counter::name);
    return counters;
}

}  // namespace twinpath::ibverbs
