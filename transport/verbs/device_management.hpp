#pragma once

#include "transport/verbs/management.hpp"
#include "transport/verbs/types.hpp"

// The datagrams by which an I/O unit tells what controllers it has.
namespace twinpath::verbs::dm {

constexpr uint8_t kClassVersion = 1;
// Where the attribute starts in Mad::body.
constexpr size_t kDataOffset = 40;

enum class Attribute : uint16_t {
    io_unit_info = 0x10,
    controller_profile = 0x11,  // the modifier is the slot, from 1
    service_entries = 0x12,     // the modifier is slot << 16 | last << 8 | first
};

constexpr uint16_t kStatusUnsupported = 0x000c;
constexpr uint16_t kStatusNoController = 0x0100;

struct IoUnitInfo {
    Be16 change_id;
    uint8_t slot_count = 0;
    uint8_t flags = 0;
    std::array<uint8_t, 128> slots{};  // half a byte each, the high half first

    static constexpr uint8_t kSlotPresent = 1;
};

struct ControllerProfile {
    Be64 guid;
    Reserved<20> vendor_and_device{};
    Be16 io_class;
    Be16 io_subclass;
    Be16 protocol;
    Be16 protocol_version;
    Reserved<4> reserved1{};
    Be16 send_queue_depth;
    uint8_t reserved2 = 0;
    uint8_t rdma_read_depth = 0;
    Be32 send_size;
    Be32 rdma_size;
    uint8_t capabilities = 0;
    uint8_t reserved3 = 0;
    uint8_t service_entry_count = 0;
    Reserved<9> reserved4{};
    std::array<char, 64> name{};
};
static_assert(sizeof(ControllerProfile) == 128 && offsetof(ControllerProfile, io_class) == 28);

constexpr uint16_t kSrpIoClass = 0x0100;
constexpr uint16_t kSrpIoSubclass = 0x609e;
constexpr uint16_t kSrpProtocol = 0x0108;

// An SRP service is named this, then the target port ID's extension in 16 hex digits.
constexpr std::string_view kSrpServicePrefix = "SRP.T10:";

struct ServiceEntry {
    std::array<char, 40> name{};
    Be64 service_id;
};
constexpr size_t kServiceEntriesPerMad = 4;

}  // namespace twinpath::verbs::dm
