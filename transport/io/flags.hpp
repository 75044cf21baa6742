#pragma once

#include <initializer_list>
#include <type_traits>

namespace twinpath {

// A set of the one-bit enumerators of `Enum`: Flags<Access>{Access::a, Access::b}.
template <typename Enum>
class Flags {
public:
    constexpr Flags() = default;
    constexpr Flags(Enum flag) : bits_(static_cast<Bits>(flag)) {}
    constexpr Flags(std::initializer_list<Enum> flags) {
        for (const Enum flag : flags) {
            bits_ |= static_cast<Bits>(flag);
        }
    }

    constexpr bool has(Flags wanted) const { return (bits_ & wanted.bits_) == wanted.bits_; }
    constexpr bool empty() const { return bits_ == 0; }

    constexpr Flags operator|(Flags other) const { return from_bits(bits_ | other.bits_); }
    constexpr Flags operator&(Flags other) const { return from_bits(bits_ & other.bits_); }
    constexpr Flags& operator|=(Flags other) { return *this = *this | other; }
    constexpr bool operator==(const Flags&) const = default;

private:
    using Bits = std::underlying_type_t<Enum>;

    static constexpr Flags from_bits(unsigned bits) { return Flags(static_cast<Enum>(bits)); }

    Bits bits_ = 0;
};

}  // namespace twinpath
