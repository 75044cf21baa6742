#include "initiator/scsi/lun_info.hpp"

#include <bit>
#include <map>

#include "transport/io/text.hpp"
#include "transport/scsi/node_page.hpp"

namespace twinpath::scsi {
namespace {

constexpr uint32_t kMinBlockSize = 512;
constexpr uint32_t kMaxBlockSize = 4096;

struct StandardInquiry {
    uint8_t qualifier_and_type = 0;  // 0: a disk that is there
    Reserved<4> reserved1{};
    uint8_t features = 0;
    Reserved<2> reserved2{};
    std::array<char, 8> vendor{};
    std::array<char, 16> product{};

    static constexpr uint8_t kImplicitAlua = 0x10;
    static constexpr uint8_t kExplicitAlua = 0x20;
};

struct DesignatorHeader {
    enum class Type : uint8_t {
        vendor_text = 1,
        eui64 = 2,
        naa = 3,
        relative_port = 4,
        port_group = 5,
        name = 8,
    };

    Type type() const { return static_cast<Type>(association_and_type & 0x0f); }
    bool names_the_unit() const { return (association_and_type & 0x30) == 0; }

    uint8_t code_set = 0;
    uint8_t association_and_type = 0;
    uint8_t reserved = 0;
    uint8_t length = 0;
};

struct Capacity {
    Be64 last_block;
    Be32 block_size;
    Reserved<2> reserved{};
    uint8_t provisioning = 0;

    static constexpr uint8_t kThin = 0x80;
    static constexpr uint8_t kReadsZero = 0x40;
};

struct ModeHeader {
    uint8_t length = 0;
    uint8_t medium_type = 0;
    uint8_t flags = 0;
    uint8_t descriptors_length = 0;

    static constexpr uint8_t kWriteProtected = 0x80;
    static constexpr uint8_t kTakesFua = 0x10;
};

struct CachingMode {
    bool is_that_page() const { return (page & 0x7f) == 0x08; }

    uint8_t page = 0;
    uint8_t length = 0;
    uint8_t flags = 0;

    static constexpr uint8_t kWriteCache = 0x04;
};

struct PortGroupDescriptor {
    uint8_t state = 0;
    uint8_t supported_states = 0;
    Be16 group;
    Reserved<3> reserved{};
    uint8_t port_count = 0;
};

// The part of a reply that its own length field, at `offset`, covers after a header.
template <typename Length>
ConstBytes body_of(ConstBytes data, size_t offset, size_t header_size) {
    if (data.size() < header_size) {
        return {};
    }
    const size_t stated = load<Length>(data, offset)->get();
    return data.subspan(header_size, std::min(stated, data.size() - header_size));
}

bool is_page(ConstBytes data, VpdPage page) {
    return load<uint8_t>(data, 1) == to_underlying(page);
}

// Higher is better, and 0 is no identifier at all.
int rank_as_identifier(DesignatorHeader::Type type) {
    switch (type) {
        case DesignatorHeader::Type::naa:
            return 4;
        case DesignatorHeader::Type::eui64:
            return 3;
        case DesignatorHeader::Type::name:
            return 2;
        case DesignatorHeader::Type::vendor_text:
            return 1;
        default:
            return 0;
    }
}

}  // namespace

std::string LunInfo::numbered_wwid() const {
    return wwid + "-lun" + std::to_string(srp::number_of(lun).value_or(0));
}

std::vector<srp::Lun> parse_lun_list(ConstBytes data) {
    const ConstBytes list = body_of<Be32>(data, 0, 8);
    std::vector<srp::Lun> luns;
    for (size_t offset = 0; const auto lun = load<Be64>(list, offset); offset += sizeof(Be64)) {
        luns.push_back(srp::Lun{lun->get()});
    }
    std::ranges::sort(luns);
    luns.erase(std::unique(luns.begin(), luns.end()), luns.end());
    return luns;
}

size_t parse_lun_count(ConstBytes data) {
    return load<Be32>(data).value_or(Be32{}).get() / sizeof(Be64);
}

void parse_inquiry(ConstBytes data, LunInfo& info) {
    if (const auto inquiry = load<StandardInquiry>(data)) {
        info.is_disk = inquiry->qualifier_and_type == 0;
        info.vendor = text_field(bytes_of(inquiry->vendor));
        info.product = text_field(bytes_of(inquiry->product));
        info.has_implicit_alua = (inquiry->features & StandardInquiry::kImplicitAlua) != 0;
        info.has_explicit_alua = (inquiry->features & StandardInquiry::kExplicitAlua) != 0;
    }
}

void parse_identification(ConstBytes data, LunInfo& info) {
    if (!is_page(data, VpdPage::device_identification)) {
        return;
    }
    ConstBytes rest = body_of<Be16>(data, 2, 4);
    std::pair<int, size_t> best{0, SIZE_MAX};
    while (const auto header = load<DesignatorHeader>(rest)) {
        if (!fits_within(sizeof(*header), header->length, rest.size())) {
            return;
        }
        const ConstBytes value = rest.subspan(sizeof(*header), header->length);
        rest = rest.subspan(sizeof(*header) + value.size());
        if (header->type() == DesignatorHeader::Type::port_group) {
            info.port.group = load<Be16>(value, 2).value_or(Be16{}).get();
        } else if (header->type() == DesignatorHeader::Type::relative_port) {
            info.port.relative_port = load<Be16>(value, 2).value_or(Be16{}).get();
        }
        const std::pair rank{rank_as_identifier(header->type()), value.size()};
        if (!header->names_the_unit() || value.empty() || rank.first == 0) {
            continue;
        }
        info.designators += stable_hash(value);
        if (rank > best) {
            best = rank;
            // Without a serial number, Linux's target gives all its units the same vendor text.
            info.is_unique = header->type() != DesignatorHeader::Type::vendor_text;
            // The type's digit and then hex: for NAA and EUI-64, the WWID that Linux shows.
            info.wwid = std::to_string(to_underlying(header->type())) + to_hex(value);
        }
    }
}

void parse_capacity(ConstBytes data, LunInfo& info) {
    const auto capacity = load<Capacity>(data);
    if (!capacity) {
        return;
    }
    const uint32_t size = capacity->block_size.get();
    if (size < kMinBlockSize || size > kMaxBlockSize || !std::has_single_bit(size) ||
        capacity->last_block.get() >= INT64_MAX / size) {
        info.is_disk = false;
        return;
    }
    info.blocks = capacity->last_block.get() + 1;
    info.block_size = size;
    info.is_thin = (capacity->provisioning & Capacity::kThin) != 0;
    info.unmapped_reads_zero = (capacity->provisioning & Capacity::kReadsZero) != 0;
}

void parse_block_limits(ConstBytes data, LunInfo& info) {
    if (!is_page(data, VpdPage::block_limits)) {
        return;
    }
    const ConstBytes limits = body_of<Be16>(data, 2, 4);
    info.max_transfer = load<Be32>(limits, 4).value_or(Be32{}).get();
    info.max_unmap = load<Be32>(limits, 16).value_or(Be32{}).get();
    const uint64_t write_same = load<Be64>(limits, 32).value_or(Be64{}).get();
    info.max_write_same = static_cast<uint32_t>(std::min<uint64_t>(write_same, UINT32_MAX));
}

void parse_caching_mode(ConstBytes data, LunInfo& info) {
    const auto header = load<ModeHeader>(data);
    if (!header) {
        return;
    }
    info.read_only = (header->flags & ModeHeader::kWriteProtected) != 0;
    info.supports_fua = (header->flags & ModeHeader::kTakesFua) != 0;
    const auto page = load<CachingMode>(data, sizeof(ModeHeader) + header->descriptors_length);
    if (page && page->is_that_page()) {
        info.caches_writes = (page->flags & CachingMode::kWriteCache) != 0;
    }
}

void parse_port_groups(ConstBytes data, LunInfo& info) {
    const ConstBytes groups = body_of<Be32>(data, 0, 4);
    info.all_ports.clear();
    size_t offset = 0;
    while (const auto descriptor = load<PortGroupDescriptor>(groups, offset)) {
        const uint16_t group = descriptor->group.get();
        if (group == info.port.group) {
            info.access = static_cast<AccessState>(descriptor->state & 0x0f);
        }
        offset += sizeof(*descriptor);
        for (size_t port = 0; port < descriptor->port_count; ++port, offset += sizeof(Be32)) {
            if (const auto entry = load<Be32>(groups, offset)) {
                info.all_ports.push_back({group, static_cast<uint16_t>(entry->get())});
            }
        }
    }
}

std::optional<NodeInfo> parse_node(ConstBytes data) {
    const ConstBytes body = body_of<Be16>(data, 2, 4);
    const auto header = load<NodeHeader>(body);
    if (!header || !is_page(data, VpdPage::twinpath_node)) {
        return std::nullopt;
    }
    NodeInfo node{.instance = header->instance.get()};
    for (size_t offset = sizeof(NodeHeader); const auto port = load<NodePort>(body, offset);
         offset += sizeof(NodePort)) {
        node.portals.push_back({IpAddress{port->gid}, port->service_port.get()});
    }
    return node;
}

void mark_shared_identifiers(std::vector<LunInfo>& luns) {
    std::map<std::string, size_t> by_wwid;
    std::map<uint64_t, size_t> by_designators;
    for (const LunInfo& lun : luns) {
        ++by_wwid[lun.wwid];
        ++by_designators[lun.designators];
    }
    for (LunInfo& lun : luns) {
        lun.shares_wwid = by_wwid[lun.wwid] > 1;
        lun.is_unique &= by_designators[lun.designators] == 1;
    }
}

}  // namespace twinpath::scsi
