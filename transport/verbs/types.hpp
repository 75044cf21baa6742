#pragma once

#include <bit>
#include <cstdint>
#include <string>

namespace twinpath::verbs {

enum class Guid : uint64_t {};
enum class LKey : uint32_t {};
enum class RKey : uint32_t {};
enum class QKey : uint32_t {};
enum class QpNumber : uint32_t {};

// An address in one HCA's DMA address space. It means nothing to any other HCA.
enum class DmaAddress : uint64_t {};

// A consumer's pointer, kept with a verbs object and handed back with its completions and events.
using ConsumerContext = void*;

// Sixteen hex digits.
std::string to_string(Guid guid);

// A packet sequence number. It wraps at 24 bits, so it has a distance and no order.
class Psn {
public:
    constexpr Psn() = default;
    constexpr explicit Psn(uint32_t value) : value_(value & 0xffffff) {}

    constexpr uint32_t value() const { return value_; }
    constexpr Psn operator+(uint32_t count) const { return Psn(value_ + count); }
    constexpr Psn operator-(uint32_t count) const { return Psn(value_ - count); }
    constexpr bool operator==(const Psn&) const = default;

    // Negative if this one is behind `other`.
    constexpr int32_t ahead_of(Psn other) const {
        return static_cast<int32_t>((value_ - other.value_) << 8) >> 8;
    }

private:
    uint32_t value_ = 0;
};
static_assert(Psn(1).ahead_of(Psn(0xffffff)) == 2);

// The DSCP is the upper six bits of an IP header's traffic class. The other two are for ECN.
constexpr uint8_t kMaxDscp = 63;
constexpr uint8_t traffic_class_of(uint8_t dscp) {
    return static_cast<uint8_t>(dscp << 2);
}

// The most payload that one packet carries.
enum class Mtu : uint32_t {
    b256 = 256,
    b512 = 512,
    b1024 = 1024,
    b2048 = 2048,
    b4096 = 4096,
    b32768 = 32768,  // beyond InfiniBand's: only the shm link has it
};

// InfiniBand's code for 256 bytes is 1, and each further code doubles the size.
constexpr Mtu mtu_of_code(unsigned code) {
    return Mtu{128U << code};
}

constexpr unsigned code_of(Mtu mtu) {
    return std::countr_zero(static_cast<uint32_t>(mtu) / 128);
}

}  // namespace twinpath::verbs
