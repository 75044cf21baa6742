#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

namespace twinpath {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr uint64_t kGiB = 1024 * kMiB;

// A big-endian wire field. It has no alignment, so structures made of these need no packing.
template <std::unsigned_integral T, size_t Width = sizeof(T)>
class BigEndian {
public:
    constexpr BigEndian() = default;
    constexpr BigEndian(T value) {
#pragma GCC unroll 8
        for (size_t i = 0; i < Width; ++i) {
            raw_[i] = static_cast<uint8_t>(value >> (8 * (Width - 1 - i)));
        }
    }

    constexpr T get() const {
        T value = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < Width; ++i) {
            value = static_cast<T>(value << 8 | raw_[i]);
        }
        return value;
    }

private:
    std::array<uint8_t, Width> raw_{};
};

using Be16 = BigEndian<uint16_t>;
using Be24 = BigEndian<uint32_t, 3>;
using Be32 = BigEndian<uint32_t>;
using Be64 = BigEndian<uint64_t>;

template <size_t Size>
using Reserved = std::array<uint8_t, Size>;

// A structure whose bytes in memory are its bytes on the wire.
template <typename T>
concept WireLayout = std::is_trivially_copyable_v<T> && alignof(T) == 1;

// True if [offset, offset + length) lies within `size`. Cannot be fooled by a sum that wraps.
constexpr bool fits_within(uint64_t offset, uint64_t length, uint64_t size) {
    return offset <= size && length <= size - offset;
}

// Empty if the bytes end too soon.
template <WireLayout T>
std::optional<T> load(ConstBytes bytes, size_t offset = 0) {
    if (!fits_within(offset, sizeof(T), bytes.size())) {
        return std::nullopt;
    }
    T value;
    std::memcpy(static_cast<void*>(&value), bytes.data() + offset, sizeof(T));
    return value;
}

// Returns the offset just past the stored value.
template <WireLayout T>
size_t store(Bytes bytes, size_t offset, const T& value) {
    assert(fits_within(offset, sizeof(T), bytes.size()));
    std::memcpy(bytes.data() + offset, &value, sizeof(T));
    return offset + sizeof(T);
}

template <WireLayout T>
ConstBytes bytes_of(const T& value) {
    return std::as_bytes(std::span(&value, 1));
}

inline ConstBytes text_bytes(std::string_view text) {
    return std::as_bytes(std::span(text));
}

// Copies all of `from` to the start of `to`, and returns its size.
inline size_t copy_bytes(ConstBytes from, Bytes to) {
    assert(from.size() <= to.size());
    std::copy(from.begin(), from.end(), to.begin());
    return from.size();
}

template <typename Enum>
constexpr std::underlying_type_t<Enum> to_underlying(Enum value) {
    return static_cast<std::underlying_type_t<Enum>>(value);
}

}  // namespace twinpath
