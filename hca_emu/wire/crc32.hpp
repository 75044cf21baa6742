#pragma once

#include "transport/io/bytes.hpp"

// The CRC-32 of Ethernet and gzip. `so_far` is 0, or the result for the bytes that come before.
namespace twinpath::emu {

uint32_t crc32(uint32_t so_far, ConstBytes bytes);

// The CRC is that of the copy, even if the source changes meanwhile. `to` must be large enough.
uint32_t copy_with_crc32(uint32_t so_far, ConstBytes from, Bytes to);

// Polynomials over GF(2), modulo that of CRC-32. As in the CRC register, x^0 is the top bit.
namespace polynomial {

constexpr uint32_t kModulus = 0xedb88320;
constexpr uint32_t kOne = 0x80000000;

constexpr uint32_t times_x(uint32_t value) {
    return (value >> 1) ^ (kModulus & -(value & 1));
}

constexpr uint32_t over_x(uint32_t value) {
    return (value & kOne) != 0 ? (value ^ kModulus) << 1 | 1 : value << 1;
}

constexpr uint32_t multiply(uint32_t first, uint32_t second) {
    uint32_t product = 0;
    for (int power = 0; power < 32; ++power) {
        product ^= second & -(first >> 31);
        first <<= 1;
        second = times_x(second);
    }
    return product;
}

}  // namespace polynomial
}  // namespace twinpath::emu
