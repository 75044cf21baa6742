#include "tools/target/scsi/reports.hpp"

#include <limits>

#include "transport/scsi/sense.hpp"

namespace twinpath::target {
namespace {

using scsi::Opcode;

struct Capacity10 {
    Be32 last_block;
    Be32 block_size;
};

struct Capacity16 {
    static constexpr uint8_t kThin = 0x80;
    static constexpr uint8_t kUnmappedReadsZeros = 0x40;

    Be64 last_block;
    Be32 block_size;
    Reserved<2> protection_and_exponents{};
    uint8_t provisioning = 0;
    Reserved<17> reserved{};
};

struct DescriptorSense {
    uint8_t format = 0x72;
    scsi::SenseKey key{};
    Be16 code;
    Reserved<4> reserved{};
};

struct ModeHeader6 {
    uint8_t length = 0;
    uint8_t medium_type = 0;
    uint8_t device_flags = 0;
    uint8_t descriptor_length = 0;
};

struct ModeHeader10 {
    Be16 length;
    uint8_t medium_type = 0;
    uint8_t device_flags = 0;
    bool has_long_descriptor = false;
    uint8_t reserved = 0;
    Be16 descriptor_length;
};

struct ShortBlockDescriptor {
    Be32 blocks;
    Be32 block_size;
};

struct LongBlockDescriptor {
    Be64 blocks;
    Reserved<4> reserved{};
    Be32 block_size;
};

static_assert(sizeof(Capacity16) == 32 && sizeof(DescriptorSense) == 8);
static_assert(sizeof(ModeHeader10) == 8 && sizeof(LongBlockDescriptor) == 16);

constexpr std::array<uint8_t, 20> kCachingPage{0x08, 18, 0x04};
constexpr std::array<uint8_t, 20> kCacheOffPage{0x08, 18};
// Commands may be reordered, and those aborted by others end with TASK ABORTED.
constexpr std::array<uint8_t, 12> kControlPage{0x0a, 10, 0x00, 0x10, 0x00, 0x40};
constexpr size_t kModePageHeaderSize = 2;
constexpr size_t kMaxModeData =
    sizeof(LongBlockDescriptor) + kCachingPage.size() + kControlPage.size();

constexpr uint8_t kNoBlockDescriptor = 0x08;
constexpr uint8_t kLongDescriptorAccepted = 0x10;
constexpr uint8_t kAllPages = 0x3f;
constexpr uint8_t kAllSubpages = 0xff;
constexpr uint8_t kWriteProtected = 0x80;
constexpr uint8_t kHonoursFua = 0x10;
constexpr uint8_t kDescriptorSenseWanted = 0x01;

enum class PageControl : uint8_t { current, changeable, defaults, saved };
enum class LunSelection : uint8_t { ordinary, well_known, all };

uint32_t saturated(uint64_t value) {
    return static_cast<uint32_t>(std::min<uint64_t>(value, std::numeric_limits<uint32_t>::max()));
}

template <size_t Size>
void put_page_if_wanted(std::array<uint8_t, Size> page, uint8_t wanted, PageControl control,
                        Reply& reply) {
    if (wanted != kAllPages && wanted != page[0]) {
        return;
    }
    if (control == PageControl::changeable) {
        std::fill(page.begin() + kModePageHeaderSize, page.end(), 0);
    }
    reply.put(page);
}

}  // namespace

Outcome report_capacity(const srp::Cdb& cdb, const LogicalUnit& unit, Reply& reply) {
    const Geometry& geometry = unit.geometry();
    if (geometry.blocks == 0) {
        return Outcome::check(scsi::SenseKey::not_ready, scsi::SenseCode::medium_not_present);
    }
    if (Opcode{cdb[0]} == Opcode::read_capacity_10) {
        reply.put(Capacity10{saturated(geometry.blocks - 1), geometry.block_size});
    } else {
        const Unmapping unmapping = unit.store().unmapping();
        const uint8_t provisioning =
            (unmapping != Unmapping::nothing ? Capacity16::kThin : 0) |
            (unmapping == Unmapping::leaves_zeros ? Capacity16::kUnmappedReadsZeros : 0);
        reply.put(Capacity16{.last_block = geometry.blocks - 1,
                             .block_size = geometry.block_size,
                             .provisioning = provisioning});
    }
    return kGood;
}

Outcome report_mode_pages(const srp::Cdb& cdb, const LogicalUnit& unit, Imitation::WriteCache cache,
                          Reply& reply) {
    const auto control = static_cast<PageControl>(cdb[2] >> 6);
    if (control == PageControl::saved) {
        return Outcome::illegal(scsi::SenseCode::saving_not_supported);
    }
    const bool is_short_form = Opcode{cdb[0]} == Opcode::mode_sense_6;
    const bool has_descriptor = (cdb[1] & kNoBlockDescriptor) == 0;
    const bool is_long =
        has_descriptor && !is_short_form && (cdb[1] & kLongDescriptorAccepted) != 0;
    const Geometry& geometry = unit.geometry();

    std::array<std::byte, kMaxModeData> storage{};
    Reply body(storage);
    if (is_long) {
        body.put(LongBlockDescriptor{.blocks = geometry.blocks, .block_size = geometry.block_size});
    } else if (has_descriptor) {
        body.put(ShortBlockDescriptor{saturated(geometry.blocks), geometry.block_size});
    }
    const auto descriptor_length = static_cast<uint8_t>(body.size());
    const uint8_t page = cdb[2] & kAllPages;
    put_page_if_wanted(cache == Imitation::WriteCache::off ? kCacheOffPage : kCachingPage, page,
                       control, body);
    put_page_if_wanted(kControlPage, page, control, body);
    if (body.size() == descriptor_length || (cdb[3] != 0 && cdb[3] != kAllSubpages)) {
        return kInvalidCdb;
    }

    const uint8_t flags = (cache == Imitation::WriteCache::with_fua ? kHonoursFua : 0) |
                          (unit.is_read_only() ? kWriteProtected : 0);
    if (is_short_form) {
        const size_t length = sizeof(ModeHeader6) - sizeof(ModeHeader6::length) + body.size();
        reply.put(ModeHeader6{.length = static_cast<uint8_t>(length),
                              .device_flags = flags,
                              .descriptor_length = descriptor_length});
    } else {
        const size_t length = sizeof(ModeHeader10) - sizeof(ModeHeader10::length) + body.size();
        reply.put(ModeHeader10{.length = static_cast<uint16_t>(length),
                               .device_flags = flags,
                               .has_long_descriptor = is_long,
                               .descriptor_length = descriptor_length});
    }
    reply.append(ConstBytes(storage).first(body.size()));
    return kGood;
}

Outcome report_sense(const srp::Cdb& cdb, const scsi::Sense& sense, Reply& reply) {
    if ((cdb[1] & kDescriptorSenseWanted) != 0) {
        reply.put(DescriptorSense{.key = sense.key, .code = to_underlying(sense.code)});
    } else {
        reply.put(scsi::encode(sense));
    }
    return kGood;
}

Outcome report_luns(const srp::Cdb& cdb, std::span<const uint32_t> numbers, Reply& reply) {
    const LunSelection selection{cdb[2]};
    if (selection > LunSelection::all) {
        return kInvalidCdb;
    }
    const auto listed = selection == LunSelection::well_known ? numbers.first(0) : numbers;
    reply.put(Be32(static_cast<uint32_t>(listed.size() * sizeof(Be64))));
    reply.put(Reserved<4>{});
    for (const uint32_t number : listed) {
        reply.put(Be64(to_underlying(srp::lun_from_number(number))));
    }
    return kGood;
}

}  // namespace twinpath::target
