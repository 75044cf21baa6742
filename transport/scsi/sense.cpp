#include "transport/scsi/sense.hpp"

#include <fmt/core.h>

namespace twinpath::scsi {
namespace {

constexpr uint8_t kFixedFormat = 0x70;
constexpr uint8_t kDescriptorFormat = 0x72;
constexpr uint8_t kDeferred = 0x01;
// Leaves out the "valid" and "deferred" bits.
constexpr uint8_t kFormatMask = 0x7e;

// The kinds of "logical unit not ready" that Linux waits for.
constexpr std::array<uint16_t, 12> kInProgress{
    0x0401,  // becoming ready
    0x0404,  // format
    0x0405,  // rebuild
    0x0406,  // recalculation
    0x0407,  // an operation
    0x0408,  // long write
    0x0409,  // self-test
    0x0411,  // waiting to be let spin up
    0x0414,  // space allocation
    0x041a,  // START STOP UNIT
    0x041b,  // sanitize
    0x041d,  // configuration
};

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
    FixedSense bytes{sense.is_deferred ? uint8_t{kFixedFormat | kDeferred} : kFixedFormat};
    bytes[kFixedKeyOffset] = to_underlying(sense.key);
    bytes[kFixedLengthOffset] = bytes.size() - (kFixedLengthOffset + 1);
    store(std::as_writable_bytes(std::span(bytes)), kFixedCodeOffset,
          Be16(to_underlying(sense.code)));
    return bytes;
}

std::optional<Sense> parse_sense(ConstBytes bytes) {
    const uint8_t response_code = load<uint8_t>(bytes).value_or(0);
    const uint8_t format = response_code & kFormatMask;
    const bool is_fixed = format == kFixedFormat;
    const auto key = load<uint8_t>(bytes, is_fixed ? kFixedKeyOffset : 1);
    if (!key || (!is_fixed && format != kDescriptorFormat)) {
        return std::nullopt;
    }
    const Be16 code = load<Be16>(bytes, is_fixed ? kFixedCodeOffset : 2).value_or(Be16{});
    return Sense{static_cast<SenseKey>(*key & 0x0f), SenseCode{code.get()},
                 (response_code & kDeferred) != 0};
}

bool asks_for_patience(const Sense& sense) {
    const bool is_in_progress = sense.key == SenseKey::not_ready &&
                                std::ranges::count(kInProgress, to_underlying(sense.code)) > 0;
    return !sense.is_deferred && (sense.key == SenseKey::unit_attention || is_in_progress);
}

bool tells_of_reset(SenseCode attention) {
    return family_of(attention) == family_of(SenseCode::power_on_or_reset);
}

bool casts_doubt_on_identity(SenseCode attention) {
    return attention == SenseCode::luns_changed || attention == SenseCode::inquiry_changed ||
           attention == SenseCode::medium_changed;
}

bool is_unsupported(const Sense& sense) {
    return sense == Sense{SenseKey::illegal_request, SenseCode::invalid_opcode} ||
           sense == Sense{SenseKey::illegal_request, SenseCode::invalid_field_in_cdb};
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
