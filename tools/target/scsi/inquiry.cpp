#include "tools/target/scsi/reports.hpp"
#include "transport/scsi/node_page.hpp"

namespace twinpath::target {
namespace {

using scsi::VpdPage;

constexpr uint8_t kVitalProductData = 0x01;
constexpr uint8_t kNoSuchUnit = 0x7f;
// Space is given back in pages.
constexpr uint32_t kPreferredAlignment = 4 * kKiB;

template <size_t Size>
constexpr std::array<char, Size> padded(std::string_view text) {
    std::array<char, Size> field{};
    field.fill(' ');
    std::ranges::copy(text, field.begin());
    return field;
}

struct StandardInquiry {
    uint8_t peripheral = 0;  // a disk
    uint8_t removable = 0;
    uint8_t version = 0x06;  // SPC-4
    uint8_t format = 0x12;   // hierarchical LUNs, format 2
    uint8_t additional_length = 91;
    uint8_t port_groups = 0x30;  // implicit and explicit ALUA
    uint8_t multiport = 0x10;
    uint8_t queueing = 0x02;
    std::array<char, 8> vendor = padded<8>("TWINPATH");
    std::array<char, 16> product = padded<16>("SRP DISK");
    std::array<char, 4> revision = padded<4>("0001");
    Reserved<22> reserved1{};
    std::array<Be16, 8> standards{0x00a0, 0x0940, 0x0460, 0x04c0};  // SAM-5, SRP, SPC-4, SBC-3
    Reserved<22> reserved2{};
};
static_assert(sizeof(StandardInquiry) == 96 && offsetof(StandardInquiry, standards) == 58);

struct PageHeader {
    uint8_t peripheral = 0;
    VpdPage page{};
    Be16 length;
};

constexpr std::array kSupportedPages{
    VpdPage::supported_pages, VpdPage::serial_number,         VpdPage::device_identification,
    VpdPage::block_limits,    VpdPage::block_characteristics, VpdPage::provisioning,
};

// Each designator starts with: protocol and code set; association and type; 0; length.
struct NaaDesignator {
    std::array<uint8_t, 4> header{0x01, 0x03, 0, 16};
    std::array<uint8_t, 16> naa{};
};

struct VendorDesignator {
    std::array<uint8_t, 4> header{0x02, 0x01, 0, 16};
    std::array<char, 16> text = padded<16>("TWINPATHSRP DISK");
};

struct PortDesignators {
    std::array<uint8_t, 4> port_header{0x41, 0x94, 0, 4};
    Be32 port;
    std::array<uint8_t, 4> group_header{0x41, 0x95, 0, 4};
    Be32 group;
};

struct BlockLimits {
    uint8_t flags = 0x01;  // WRITE SAME needs a length
    uint8_t max_compare_and_write = 0;
    Be16 transfer_granularity;
    Be32 max_transfer;
    Be32 optimal_transfer;
    Be32 max_prefetch;
    Be32 max_unmap;
    Be32 max_unmap_descriptors = kMaxUnmapDescriptors;
    Be32 unmap_granularity;
    Be32 unmap_alignment = 0x80000000;  // valid, and zero
    Be64 max_write_same;
    Reserved<20> reserved{};
};

struct BlockCharacteristics {
    Be16 rotation_rate = 1;  // does not rotate
    Reserved<58> reserved{};
};

struct Provisioning {
    uint8_t threshold_exponent = 0;
    uint8_t flags = 0;
    uint8_t type = 0;
    uint8_t reserved = 0;
};

static_assert(sizeof(NaaDesignator) == 20 && sizeof(BlockLimits) == 60);
static_assert(sizeof(BlockCharacteristics) == 60 && sizeof(Provisioning) == 4);

Provisioning provisioning(Unmapping unmapping) {
    constexpr uint8_t kThin = 0x02;
    constexpr uint8_t kByUnmap = 0x80;
    constexpr uint8_t kByWriteSameToZeros = 0x64;
    switch (unmapping) {
        case Unmapping::leaves_zeros:
            return {.flags = kByUnmap | kByWriteSameToZeros, .type = kThin};
        case Unmapping::leaves_anything:
            return {.flags = kByUnmap, .type = kThin};
        case Unmapping::nothing:
            break;
    }
    return {};
}

BlockLimits block_limits(const LogicalUnit& unit, uint32_t max_transfer) {
    const uint32_t block_size = unit.geometry().block_size;
    const uint64_t max_unmap = unit.store().unmapping() == Unmapping::nothing ? 0 : kMaxUnmapBytes;
    return {.transfer_granularity = static_cast<uint16_t>(kPreferredAlignment / block_size),
            .max_transfer = max_transfer / block_size,
            .optimal_transfer = max_transfer / block_size,
            .max_unmap = static_cast<uint32_t>(max_unmap / block_size),
            .unmap_granularity = kPreferredAlignment / block_size,
            .max_write_same = kMaxWriteSameBytes / block_size};
}

void put_node(uint64_t instance, const PortTable& ports, Reply& body) {
    body.put(scsi::NodeHeader{instance});
    for (const Endpoint& port : ports.endpoints()) {
        body.put(scsi::NodePort{port.address.gid, port.port});
    }
}

// False if there is no such page.
bool put_page(const TaskRequest& request, const LogicalUnit& unit, const TargetOptions& options,
              const PortTable& ports, Reply& body) {
    const bool is_nameless = options.imitation.shares_one_designator;
    const Wwid wwid = unit.store().wwid();
    const uint32_t port = request.nexus->id().port;
    switch (VpdPage{request.cdb[2]}) {
        case VpdPage::supported_pages:
            body.put(kSupportedPages);
            if (options.fencing) {
                body.put(VpdPage::twinpath_node);
            }
            return true;
        case VpdPage::serial_number:
            body.append(text_bytes(is_nameless ? "" : wwid.to_string()));
            return true;
        case VpdPage::device_identification:
            if (is_nameless) {
                body.put(VendorDesignator{});
            } else {
                body.put(NaaDesignator{.naa = wwid.naa});
            }
            body.put(
                PortDesignators{.port = ports.relative_port(port), .group = ports.group_of(port)});
            return true;
        case VpdPage::block_limits:
            body.put(block_limits(unit, request.max_transfer));
            return true;
        case VpdPage::block_characteristics:
            body.put(BlockCharacteristics{});
            return true;
        case VpdPage::provisioning:
            body.put(provisioning(unit.store().unmapping()));
            return true;
        case VpdPage::twinpath_node:
            put_node(options.instance, ports, body);
            return options.fencing;
    }
    return false;
}

Outcome report_page(const TaskRequest& request, const LogicalUnit& unit,
                    const TargetOptions& options, const PortTable& ports, Reply& reply) {
    std::array<std::byte, sizeof(scsi::NodeHeader) + kMaxPorts * sizeof(scsi::NodePort)> storage{};
    Reply body(storage);
    if (!put_page(request, unit, options, ports, body)) {
        return kInvalidCdb;
    }
    reply.put(
        PageHeader{.page = VpdPage{request.cdb[2]}, .length = static_cast<uint16_t>(body.size())});
    reply.append(ConstBytes(storage).first(body.size()));
    return kGood;
}

}  // namespace

Outcome report_inquiry(const TaskRequest& request, const LogicalUnit* unit,
                       const TargetOptions& options, const PortTable& ports, Reply& reply) {
    const srp::Cdb& cdb = request.cdb;
    if (cdb[1] == kVitalProductData) {
        return unit != nullptr ? report_page(request, *unit, options, ports, reply) : kNoSuchLun;
    }
    if (cdb[1] != 0 || cdb[2] != 0) {
        return kInvalidCdb;
    }
    reply.put(unit != nullptr ? StandardInquiry{} : StandardInquiry{.peripheral = kNoSuchUnit});
    return kGood;
}

}  // namespace twinpath::target
