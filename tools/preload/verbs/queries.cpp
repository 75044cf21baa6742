// What a device says of itself, its port and its GID.
#include "hca_emu/identity.hpp"
#include "hca_emu/limits.hpp"
#include "hca_emu/link/host_interface.hpp"
#include "hca_emu/wire/headers.hpp"
#include "tools/preload/verbs/context.hpp"

#undef ibv_query_port

namespace twinpath::preload {
namespace {

constexpr int kUnlimited = INT32_MAX;
constexpr uint8_t kAckDelayCode = 14;
constexpr uint8_t kPhysicalStateDisabled = 3;
constexpr uint8_t kPhysicalStateLinkUp = 5;
// Of the private ibv_query_gid_type(), whose numbers are not those of ibv_gid_type.
constexpr unsigned kSysfsRoceV2 = 1;

ibv_device_attr limits_of(const verbs::DeviceAttributes& device) {
    const emu::ConfigurationSpace pci = emu::configuration_space(device.ca_guid);
    const auto pci_word = [&](size_t offset) {
        return std::to_integer<uint32_t>(pci[offset]) | std::to_integer<uint32_t>(pci[offset + 1])
                                                            << 8;
    };
    const auto queue_depth = static_cast<int>(device.max_queue_depth);
    const auto segments = static_cast<int>(device.max_segments);
    const auto queue_pairs = static_cast<int>(device.max_queue_pairs);
    ibv_device_attr limits{
        .node_guid = htobe64(to_underlying(device.ca_guid)),
        .sys_image_guid = htobe64(to_underlying(device.ca_guid)),
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~uint64_t{0xfff},
        .vendor_id = pci_word(0),
        .vendor_part_id = pci_word(2),
        .max_qp = queue_pairs,
        .max_qp_wr = queue_depth,
        .device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
                            IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                            IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                            IBV_DEVICE_MEM_MGT_EXTENSIONS,
        .max_sge = segments,
        .max_sge_rd = segments,
        .max_cq = kUnlimited,
        .max_cqe = static_cast<int>(device.max_completions),
        .max_mr = static_cast<int>(device.max_regions),
        .max_pd = kUnlimited,
        .max_qp_rd_atom = device.max_responder_resources,
        .max_res_rd_atom = queue_pairs * device.max_responder_resources,
        .max_qp_init_rd_atom = device.max_initiator_depth,
        .atomic_cap = IBV_ATOMIC_HCA,
        .max_mw = emu::WindowTable::kCapacity,
        .max_ah = kUnlimited,
        .max_srq = kUnlimited,
        .max_srq_wr = queue_depth,
        .max_srq_sge = segments,
        .max_pkeys = 1,
        .local_ca_ack_delay = kAckDelayCode,
        .phys_port_cnt = 1};
    device.firmware_version.copy(limits.fw_ver, sizeof(limits.fw_ver) - 1);
    return limits;
}

// The program may have been built with a shorter structure, or a longer one.
template <typename T>
void copy_out(const T& value, void* output, size_t size) {
    std::memset(output, 0, size);
    std::memcpy(output, &value, std::min(size, sizeof(value)));
}

Result<void> check_entry(uint32_t port, int64_t index = 0) {
    TWINPATH_TRY(emu::check_range("the port", port, kOnlyPort, kOnlyPort));
    return emu::check_range("the index", index, 0, 0);
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* attributes, size_t size) {
    if ((input != nullptr && input->comp_mask != 0) || size < sizeof(ibv_device_attr)) {
        return as_number(invalid("the mask must be 0, and the output large enough"));
    }
    ibv_device_attr_ex all{.orig_attr =
                               limits_of(Context::of(context).adapter().device().attributes())};
    all.device_cap_flags_ex = all.orig_attr.device_cap_flags;
    all.phys_port_cnt_ex = all.orig_attr.phys_port_cnt;
    copy_out(all, attributes, size);
    return 0;
}

int query_port(ibv_context* context, uint8_t port, ibv_port_attr* attributes, size_t size) {
    const Context& own = Context::of(context);
    return as_number(own.process().call([&]() -> Result<void> {
        TWINPATH_TRY(check_entry(port));
        const verbs::PortAttributes now = own.adapter().device().query_port();
        const bool is_up = now.state == verbs::PortState::active;
        const ibv_port_attr all{.state = is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
                                .max_mtu = static_cast<ibv_mtu>(code_of(now.max_mtu)),
                                .active_mtu = static_cast<ibv_mtu>(code_of(now.active_mtu)),
                                .gid_tbl_len = static_cast<int>(now.gid_count),
                                .port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
                                .max_msg_sz = now.max_message_size,
                                .pkey_tbl_len = 1,
                                .max_vl_num = 1,
                                // The lowest that there are, since a socket has no line rate.
                                .active_width = 1,
                                .active_speed = 1,
                                .phys_state = is_up ? kPhysicalStateLinkUp : kPhysicalStateDisabled,
                                .link_layer = IBV_LINK_LAYER_ETHERNET,
                                .flags = IBV_QPF_GRH_REQUIRED};
        copy_out(all, attributes, size);
        return {};
    }));
}

ibv_gid gid_of_port(ibv_context* context) {
    return std::bit_cast<ibv_gid>(Context::of(context).adapter().address().gid);
}

}  // namespace

void offer_queries(verbs_context& operations) {
    operations.query_device_ex = query_device_ex;
    operations.query_port = query_port;
}

extern "C" {

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
    *device_attr = limits_of(Context::of(context).adapter().device().attributes());
    return 0;
}

// For programs from before the structure had its last field.
int ibv_query_port(ibv_context* context, uint8_t port_num, _compat_ibv_port_attr* port_attr) {
    return query_port(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                      offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(ibv_context* context, uint8_t port_num, int index, ibv_gid* gid) {
    *gid = gid_of_port(context);
    return as_minus_one(check_entry(port_num, index));
}

int ibv_query_gid_type(ibv_context*, uint8_t port_num, unsigned index, unsigned* type) {
    *type = kSysfsRoceV2;
    return as_minus_one(check_entry(port_num, index));
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t port_num, uint32_t gid_index,
                      ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
    if (flags != 0 || entry_size < sizeof(*entry)) {
        return as_number(invalid("the flags must be 0, and the entry large enough"));
    }
    const auto interface = emu::HostInterface::find(Context::of(context).adapter().address());
    const ibv_gid_entry only{.gid = gid_of_port(context),
                             .port_num = kOnlyPort,
                             .gid_type = IBV_GID_TYPE_ROCE_V2,
                             .ndev_ifindex = interface ? interface->index : 0};
    copy_out(only, entry, entry_size);
    return as_number(check_entry(port_num, gid_index));
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t max_entries,
                             uint32_t flags, size_t entry_size) {
    const int error = max_entries == 0
                          ? as_number(invalid("there is no room for the port's one GID"))
                          : _ibv_query_gid_ex(context, kOnlyPort, 0, entries, flags, entry_size);
    return error == 0 ? 1 : -error;
}

int ibv_query_pkey(ibv_context*, uint8_t port_num, int index, __be16* pkey) {
    *pkey = htobe16(emu::wire::kDefaultPartition);
    return as_minus_one(check_entry(port_num, index));
}

int ibv_get_pkey_index(ibv_context*, uint8_t port_num, __be16 pkey) {
    return as_minus_one(be16toh(pkey) == emu::wire::kDefaultPartition
                            ? check_entry(port_num)
                            : invalid("the port has only the default P_Key"));
}

}  // extern "C"
}  // namespace twinpath::preload
