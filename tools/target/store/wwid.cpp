#include "tools/target/backing_store.hpp"
#include "transport/io/random.hpp"
#include "transport/io/text.hpp"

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

std::string Wwid::to_string() const {
    return to_hex(bytes_of(naa));
}

}  // namespace twinpath::target
