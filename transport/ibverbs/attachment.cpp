#include "transport/ibverbs/attachment.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "transport/ibverbs/work_requests.hpp"
#include "transport/io/text.hpp"

namespace twinpath::ibverbs {
namespace {

// libibverbs has no query for this. Creating a queue pair fails on a device that allows less.
constexpr uint32_t kMaxInlineBytes = 64;
constexpr uint8_t kHopLimit = 64;
constexpr uint32_t kSoftRoceVendor = 0xffffff;

uint8_t saturated(int count) {
    return static_cast<uint8_t>(std::min(count, UINT8_MAX));
}

IpAddress to_address(const ibv_gid& gid) {
    return {std::to_array(gid.raw)};
}

}  // namespace

Result<Attachment> Attachment::find(const IpAddress& address) {
    const std::string problem = "no RDMA device has the address " + address.to_string();
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) != 0) {
        return system_error(errno, problem + ", as the kernel's RDMA stack cannot be opened",
                            "check that ibv_devices lists a device and that the module rdma_ucm "
                            "is loaded, or use the emulated HCA");
    }
    Owned<rdma_cm_id> anchor(id);
    // Wildcard and loopback addresses bind without choosing a device.
    if (rdma_bind_addr(id, Endpoint{address, 0}.to_socket_address().get()) != 0 ||
        id->verbs == nullptr) {
        return Error{Errc::not_found,
                     problem + "; give an address of an interface that 'rdma link' lists"};
    }
    ibv_device_attr limits{};
    if (const int error = ibv_query_device(id->verbs, &limits)) {
        return system_error(error, "cannot query the RDMA device of " + address.to_string());
    }
    return Attachment(address, std::move(anchor), limits);
}

// It compares its list with the kernel's whenever it is asked for it.
void Attachment::close_removed_devices() {
    if (ibv_context** devices = rdma_get_devices(nullptr)) {
        rdma_free_devices(devices);
    }
}

verbs::DeviceAttributes Attachment::attributes() const {
    return {.provider = "ibverbs",
            .model = printable(ibv_get_device_name(&kernel_device())),
            .firmware_version = text_field(bytes_of(limits_.fw_ver)),
            .ca_guid = verbs::Guid{be64toh(limits_.node_guid)},
            .max_queue_pairs = static_cast<uint32_t>(limits_.max_qp),
            .max_queue_depth = static_cast<uint32_t>(limits_.max_qp_wr),
            .max_segments = std::min(static_cast<uint32_t>(limits_.max_sge), kMaxSegments),
            .max_inline_bytes = kMaxInlineBytes,
            .max_completions = static_cast<uint32_t>(limits_.max_cqe),
            .max_regions = static_cast<uint32_t>(limits_.max_mr),
            .max_responder_resources = saturated(limits_.max_qp_rd_atom),
            .max_initiator_depth = saturated(limits_.max_qp_init_rd_atom),
            .has_atomics = limits_.atomic_cap != IBV_ATOMIC_NONE,
            .stages_data = true};
}

Traits Attachment::traits() const {
    constexpr unsigned kWindows = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    return {.port_number = anchor_->port_num,
            .pkey_index = pkey_index_of(*anchor_).value_or(0),
            .is_iwarp = kernel_device().transport_type == IBV_TRANSPORT_IWARP,
            .has_windows = (limits_.device_cap_flags & kWindows) != 0,
            .replays_binds = limits_.vendor_id == kSoftRoceVendor};
}

verbs::PortAttributes Attachment::query_port() const {
    ibv_port_attr port{};
    if (ibv_query_port(anchor_->verbs, anchor_->port_num, &port) != 0) {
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

Result<IpAddress> Attachment::query_gid(uint32_t index) const {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(anchor_->verbs, anchor_->port_num, index, &entry, 0) != 0) {
        return Error{Errc::not_found, fmt::format("the port has no GID at index {}", index)};
    }
    return to_address(entry.gid);
}

Result<ibv_ah_attr> Attachment::route_to(const IpAddress& peer) const {
    const uint32_t count = std::min<uint32_t>(query_port().gid_count, UINT8_MAX + 1);
    for (uint32_t index = 0; index < count; ++index) {
        ibv_gid_entry entry{};
        if (ibv_query_gid_ex(anchor_->verbs, anchor_->port_num, index, &entry, 0) == 0 &&
            entry.gid_type == IBV_GID_TYPE_ROCE_V2 && to_address(entry.gid) == address_) {
            ibv_ah_attr route{
                .grh = {.sgid_index = static_cast<uint8_t>(index), .hop_limit = kHopLimit},
                .is_global = 1,
                .port_num = anchor_->port_num};
            std::ranges::copy(peer.gid, route.grh.dgid.raw);
            return route;
        }
    }
    return Error{Errc::unsupported, address_.to_string() +
                                        " is not a RoCEv2 GID of the port; reach the peer through "
                                        "connect() instead"};
}

std::vector<verbs::Counter> Attachment::counters() const {
    std::vector<verbs::Counter> counters;
    for (const char* group : {"counters", "hw_counters"}) {
        const std::string directory =
            fmt::format("{}/ports/{}/{}", kernel_device().ibdev_path, anchor_->port_num, group);
        std::error_code absent;
        for (const auto& file : std::filesystem::directory_iterator(directory, absent)) {
            verbs::Counter counter{.name = file.path().filename()};
            // "lifespan" is a setting: how long the kernel caches the others.
            if (counter.name != "lifespan" && std::ifstream(file.path()) >> counter.value) {
                counters.push_back(std::move(counter));
            }
        }
    }
    return counters;
}

std::optional<uint16_t> pkey_index_of(rdma_cm_id& id) {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT};
    int mask = 0;
    if (rdma_init_qp_attr(&id, &attributes, &mask) != 0 || (mask & IBV_QP_PKEY_INDEX) == 0) {
        return std::nullopt;
    }
    return attributes.pkey_index;
}

Error device_has_gone(const IpAddress& address) {
    return {Errc::unreachable, "the RDMA device of " + address.to_string() +
                                   " has gone; see 'rdma link' and the kernel's log"};
}

}  // namespace twinpath::ibverbs
