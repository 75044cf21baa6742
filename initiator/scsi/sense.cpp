#include "initiator/scsi/sense.hpp"

#include <fmt/core.h>

namespace twinpath::scsi {
namespace {

constexpr uint8_t kFixedFormat = 0x70;
constexpr uint8_t kDescriptorFormat = 0x72;
// Leaves out the "valid" and "deferred" bits.
constexpr uint8_t kFormatMask = 0x7e;

constexpr size_t kFixedKeyOffset = 2;
constexpr size_t kFixedLengthOffset = 7;
constexpr size_t kFixedCodeOffset = 12;

std::string_view describe(SenseKey key) {
    switch (key) {
        case SenseKey::no_sense:
            return "no sense";
        case SenseKey::recovered_error:
            return "recovered error";
        case SenseKey::not_ready:
            return "not ready";
        case SenseKey::medium_error:
            return "medium error";
        case SenseKey::hardware_error:
            return "hardware error";
        case SenseKey::illegal_request:
            return "illegal request";
        case SenseKey::unit_attention:
            return "unit attention";
        case SenseKey::data_protect:
            return "data protect";
        case SenseKey::aborted_command:
            return "aborted command";
    }
    return "device error";
}

}  // namespace

FixedSense encode(const Sense& sense) {
    FixedSense bytes{kFixedFormat};
    bytes[kFixedKeyOffset] = to_underlying(sense.key);
    bytes[kFixedLengthOffset] = bytes.size() - (kFixedLengthOffset + 1);
    store(std::as_writable_bytes(std::span(bytes)), kFixedCodeOffset,
          Be16(to_underlying(sense.code)));
    return bytes;
}

std::optional<Sense> parse_sense(ConstBytes bytes) {
    const uint8_t format = load<uint8_t>(bytes).value_or(0) & kFormatMask;
    const bool is_fixed = format == kFixedFormat;
    const auto key = load<uint8_t>(bytes, is_fixed ? kFixedKeyOffset : 1);
    if (!key || (!is_fixed && format != kDescriptorFormat)) {
        return std::nullopt;
    }
    const Be16 code = load<Be16>(bytes, is_fixed ? kFixedCodeOffset : 2).value_or(Be16{});
    return Sense{static_cast<SenseKey>(*key & 0x0f), SenseCode{code.get()}};
}

std::string describe(const Sense& sense) {
    const unsigned code = to_underlying(sense.code);
    return fmt::format("{} ({:02x}/{:02x}/{:02x})", describe(sense.key), to_underlying(sense.key),
                       code >> 8, code & 0xff);
}

std::string_view describe(AccessState state) {
    switch (state) {
        case AccessState::optimized:
            return "optimized";
        case AccessState::non_optimized:
            return "non-optimized";
        case AccessState::standby:
            return "standby";
        case AccessState::unavailable:
            return "unavailable";
        case AccessState::lba_dependent:
            return "lba-dependent";
        case AccessState::offline:
            return "offline";
        case AccessState::transitioning:
            return "transitioning";
    }
    return "unknown";
}

}  // namespace twinpath::scsi
