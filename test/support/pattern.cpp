#include "test/support/pattern.hpp"

#include <string>

#include "transport/io/random.hpp"

namespace twinpath::test {

Buffer pattern(size_t size, uint64_t seed) {
    Buffer bytes(size);
    std::byte* const data = bytes.data();
    Random random(seed);
    for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
        const uint64_t word = random.next();
        std::memcpy(data + offset, &word, std::min(sizeof(word), size - offset));
    }
    return bytes;
}

Buffer from_hex(std::string_view digits) {
    std::string packed(digits);
    std::erase(packed, ' ');
    Buffer bytes;
    for (size_t i = 0; i < packed.size(); i += 2) {
        bytes.push_back(static_cast<std::byte>(std::stoi(packed.substr(i, 2), nullptr, 16)));
    }
    return bytes;
}

bool same_bytes(ConstBytes first, ConstBytes second) {
    if (first.size() != second.size()) {
        return false;
    }
    return first.empty() || std::memcmp(first.data(), second.data(), first.size()) == 0;
}

}  // namespace twinpath::test
