#include "tools/target/backing_store.hpp"
#include "transport/io/random.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::target {

Wwid Wwid::derived_from(ConstBytes identity) {
    // NAA type 6, then a company ID with the "locally administered" bit, which no vendor has.
    constexpr uint64_t kPrefix = 0x6025450;
    constexpr unsigned kVendorBits = 36;

    Random random(stable_hash(identity));
    Wwid wwid;
    const Bytes bytes = std::as_writable_bytes(std::span(wwid.naa));
    const uint64_t vendor_part = random.below(uint64_t{1} << kVendorBits);
    const size_t half = store(bytes, 0, Be64(kPrefix << kVendorBits | vendor_part));
    store(bytes, half, Be64(random.next()));
    return wwid;
}

Result<Wwid> Wwid::parse(std::string_view text) {
    Wwid wwid;
    const std::string lower = lower_case(text);
    std::string_view digits = lower;
    for (const std::string_view prefix : {"naa.", "0x", "3"}) {
        digits.remove_prefix(digits.starts_with(prefix) ? prefix.size() : 0);
    }
    if (digits.size() != 2 * wwid.naa.size() || !digits.starts_with('6') ||
        digits.find_first_not_of("0123456789abcdef") != std::string_view::npos) {
        return Error{Errc::invalid_argument,
                     quoted_text(text) +
                         " is not a WWID; give the 33 hex digits that status shows, which start "
                         "with 36, or the last 32 of them"};
    }
    for (size_t index = 0; index < wwid.naa.size(); ++index) {
        wwid.naa[index] = *parse_digits<uint8_t>(digits.substr(2 * index, 2), 16);
    }
    return wwid;
}

std::string Wwid::to_string() const {
    return to_hex(bytes_of(naa));
}

}  // namespace twinpath::target
