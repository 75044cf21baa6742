#pragma once

#include <optional>
#include <string>

#include "transport/io/bytes.hpp"
#include "transport/io/intrusive_list.hpp"
#include "transport/io/pinned.hpp"
#include "transport/io/time.hpp"

namespace twinpath::mpio {

enum class Operation { read, write, flush, trim, write_zeroes, block_status };

constexpr bool modifies_disk(Operation operation) {
    return operation != Operation::read && operation != Operation::flush &&
           operation != Operation::block_status;
}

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

// How often the target has lost its cache while it held acknowledged writes.
struct CacheLosses {
    uint64_t count = 0;
    uint64_t reported = 0;  // the count when a flush last told any client
};

// What one client knows of those losses. Its flushes fail until one of them has told it of the
// latest, and so do all that it submitted before then.
struct LossCursor {
    uint64_t losses_known = 0;
    // For when a failed flush may not reach everyone concerned. It then counts as telling nobody,
    // so all later ones fail too.
    bool is_sticky = false;
};

// Derive from this and keep it alive, with its buffer, until on_complete(). The device queues the
// caller's own objects, so it allocates nothing and cannot run out of room.
class Request : public ListHook, Pinned {
public:
    // Called exactly once, never from inside submit(). No HCA touches the buffer any more, and
    // the request may be destroyed or submitted again.
    virtual void on_complete(IoStatus status) = 0;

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

    // The device's own, between submit() and on_complete().
    struct Progress {
        uint64_t bytes_issued = 0;
        uint32_t open_fragments = 0;
        IoStatus status = IoStatus::ok;
        Instant submitted_at;
        uint64_t losses_known = 0;                     // to its client, by then
        std::optional<uint64_t> losses_at_first_part;  // that went to the target's cache
    } progress;

protected:
    ~Request() = default;
};

struct Geometry {
    uint64_t size = 0;  // in bytes
    uint32_t block_size = 512;
    bool read_only = false;
    bool can_trim = false;
    bool can_zero_thinly = false;  // write_zeroes with may_deallocate does deallocate
};

// An asynchronous disk. Requests may be of any size. Those in flight together are not ordered,
// and a flush covers the writes that completed before it was submitted.
class BlockDevice : Pinned {
public:
    virtual ~BlockDevice() = default;

    virtual const std::string& wwid() const = 0;
    virtual Geometry geometry() const = 0;
    virtual void submit(Request& request) = 0;
    virtual CacheLosses cache_losses() const { return {}; }

    // For a client that arrives now. It inherits a loss that nobody has been told of.
    LossCursor new_loss_cursor() const { return {.losses_known = cache_losses().reported}; }
};

}  // namespace twinpath::mpio
