// ISA-L does the work, but for long runs on CPUs with 256-bit carry-less multiplication. Debian's
// release uses half that width unless there is AVX-512, and cannot copy in the same pass.

#include "hca_emu/wire/crc32.hpp"

#include <isa-l/crc.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "transport/io/prefetch.hpp"

namespace twinpath::emu {
namespace {

uint32_t library_crc32(uint32_t so_far, ConstBytes bytes) {
    if (bytes.empty()) {
        return so_far;
    }
    return crc32_gzip_refl(so_far, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

// How far a pass over the beginning of the bytes has come.
struct CrcProgress {
    uint32_t crc = 0;
    size_t bytes = 0;
};

#ifdef __x86_64__

constexpr size_t kFoldRegisters = 4;
constexpr size_t kFoldBlock = kFoldRegisters * sizeof(__m256i);

// x to that power, placed so that a product lines up with the block that it is added to.
constexpr int64_t fold_factor(size_t power) {
    uint32_t value = polynomial::kOne;
    for (size_t step = 0; step < power; ++step) {
        value = polynomial::times_x(value);
    }
    return int64_t{value} << 1;
}

// Multiplies each block up to the place of the next and adds it there, which keeps the CRC. One
// block is left, for the library. `to` may be null.
__attribute__((target("avx2,vpclmulqdq"))) CrcProgress fold(uint32_t so_far, ConstBytes from,
                                                            std::byte* to) {
    constexpr int64_t kForFirstHalf = fold_factor(8 * kFoldBlock + 32);
    constexpr int64_t kForSecondHalf = fold_factor(8 * kFoldBlock - 32);
    const __m256i factors =
        _mm256_set_epi64x(kForSecondHalf, kForFirstHalf, kForSecondHalf, kForFirstHalf);
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array would drop the vector's attributes
    __m256i carried[kFoldRegisters] = {_mm256_set_epi64x(0, 0, 0, ~so_far)};
    alignas(__m256i) std::array<std::byte, kFoldBlock> rest;

    const size_t end = from.size() - from.size() % kFoldBlock;
    for (size_t block = 0; block < end; block += kFoldBlock) {
        // In a long message that is the next packet, which then does not wait for memory.
        prefetch(&from[block] + kPrefetchPage, kFoldBlock);
#pragma GCC unroll 4
        for (size_t index = 0; index < kFoldRegisters; ++index) {
            const size_t at = block + index * sizeof(__m256i);
            const __m256i data = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(&from[at]));
            if (to != nullptr) {
                _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + at), data);
            }
            const __m256i sum = _mm256_xor_si256(carried[index], data);
            _mm256_store_si256(reinterpret_cast<__m256i*>(&rest[at - block]), sum);
            carried[index] = _mm256_xor_si256(_mm256_clmulepi64_epi128(sum, factors, 0x00),
                                              _mm256_clmulepi64_epi128(sum, factors, 0x11));
        }
    }
    // The library inverts this, and so starts from zero.
    return {library_crc32(UINT32_MAX, rest), end};
}

CrcProgress fold_if_worthwhile(uint32_t so_far, ConstBytes from, std::byte* to) {
    static const bool can_fold =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq");
    static const bool library_is_wider = __builtin_cpu_supports("avx512f");
    const bool pays = from.size() >= 4 * kFoldBlock && (to != nullptr || !library_is_wider);
    return can_fold && pays ? fold(so_far, from, to) : CrcProgress{so_far};
}

#else

CrcProgress fold_if_worthwhile(uint32_t so_far, ConstBytes /*from*/, std::byte* /*to*/) {
    return {so_far};
}

#endif

}  // namespace

uint32_t crc32(uint32_t so_far, ConstBytes bytes) {
    const CrcProgress done = fold_if_worthwhile(so_far, bytes, nullptr);
    return library_crc32(done.crc, bytes.subspan(done.bytes));
}

uint32_t copy_with_crc32(uint32_t so_far, ConstBytes from, Bytes to) {
    assert(to.size() >= from.size());
    const CrcProgress done = fold_if_worthwhile(so_far, from, to.data());
    const Bytes rest = to.first(from.size()).subspan(done.bytes);
    copy_bytes(from.subspan(done.bytes), rest);
    return library_crc32(done.crc, rest);
}

}  // namespace twinpath::emu
