#pragma once

#include "transport/io/bytes.hpp"

// The InfiniBand transport headers, as RoCEv2 carries them.
namespace twinpath::emu::wire {

constexpr uint16_t kDefaultPartition = 0xffff;

struct BaseHeader {
    static constexpr uint8_t kSolicited = 0x80;
    static constexpr uint8_t kPadMask = 0x30;
    static constexpr unsigned kPadShift = 4;
    static constexpr uint8_t kVersionMask = 0x0f;
    static constexpr uint8_t kBackwardCongestion = 0x40;
    static constexpr uint8_t kAckRequest = 0x80;

    uint8_t opcode = 0;
    uint8_t flags = 0;
    Be16 partition;
    uint8_t congestion = 0;
    Be24 destination;
    uint8_t ack_request = 0;
    Be24 psn;
};
static_assert(sizeof(BaseHeader) == 12);

struct RdmaHeader {
    Be64 address;
    Be32 key;
    Be32 length;  // of the whole message
};
static_assert(sizeof(RdmaHeader) == 16);

struct AtomicHeader {
    Be64 address;
    Be32 key;
    Be64 swap_or_add;
    Be64 compare;
};
static_assert(sizeof(AtomicHeader) == 28);

struct AckHeader {
    uint8_t syndrome = 0;
    Be24 message_number;
};
static_assert(sizeof(AckHeader) == 4);

struct DatagramHeader {
    Be32 queue_key;
    uint8_t reserved = 0;
    Be24 source;
};
static_assert(sizeof(DatagramHeader) == 8);

using CongestionHeader = Reserved<16>;

namespace syndrome {

constexpr uint8_t kKindMask = 0xe0;
constexpr uint8_t kAckKind = 0x00;
constexpr uint8_t kRnrKind = 0x20;  // the other bits are the timer code

constexpr uint8_t kAck = 0x1f;  // advertises no credits
constexpr uint8_t kSequenceError = 0x60;
constexpr uint8_t kInvalidRequest = 0x61;
constexpr uint8_t kAccessError = 0x62;
constexpr uint8_t kOperationError = 0x63;

}  // namespace syndrome

}  // namespace twinpath::emu::wire
