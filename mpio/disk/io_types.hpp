#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace twinpath::mpio {

enum class Operation { read, write, flush, trim, write_zeroes, block_status };

enum class Allocation {
    data,   // or not known
    hole,   // takes no space, but may read as anything
    zeros,  // a hole that reads as zeros
};

struct Extent {
    bool operator==(const Extent&) const = default;

    uint64_t length = 0;  // in bytes
    Allocation allocation = Allocation::data;
};

enum class IoStatus {
    ok,
    invalid_request,  // misaligned, or past the end
    read_only,
    no_space,
    device_error,
    reservation_conflict,
    no_path,  // the no-path timeout ran out
    shut_down,
    unsupported,  // the disk cannot meet must_deallocate
};

// The errno that a block device gives for a status; 0 for ok.
int to_errno(IoStatus status);

// What one client knows of the losses of the target's cache. Its flushes fail until one of them has
// told it of the latest, and so do all that it submitted before then.
struct LossCursor {
    uint64_t losses_known = 0;
    // For when a failed flush may not reach everyone concerned. It then counts as telling nobody,
    // so all later ones fail too.
    bool is_sticky = false;
};

// What a request asks for.
struct RequestFields {
    Operation operation = Operation::read;
    uint64_t offset = 0;          // in bytes, and like the length a multiple of the block size
    uint64_t length = 0;          // 0 for a flush
    std::byte* buffer = nullptr;  // read and write only
    bool force_unit_access = false;
    bool may_deallocate = false;  // write_zeroes only
    // With may_deallocate: complete as `unsupported` rather than write zeros.
    bool must_deallocate = false;
    // For block_status: room for at least one. Success shrinks it to the extents that follow one
    // another from `offset`. They cover at least a block and at most `length`, unless that is 0.
    std::span<Extent> extents;
    // Whose flush it is. It outlives the request. Requests that name none count as one client's.
    LossCursor* loss_cursor = nullptr;
};

struct Geometry {
    uint64_t size = 0;  // in bytes
    uint32_t block_size = 512;
    bool read_only = false;
    bool can_trim = false;
    bool can_zero_thinly = false;  // write_zeroes with may_deallocate does deallocate
};

}  // namespace twinpath::mpio
