#pragma once

#include <optional>
#include <string>

#include "mpio/disk/io_types.hpp"
#include "transport/io/bytes.hpp"
#include "transport/io/intrusive_list.hpp"
#include "transport/io/pinned.hpp"
#include "transport/io/time.hpp"

namespace twinpath::mpio {

constexpr bool modifies_disk(Operation operation) {
    return operation != Operation::read && operation != Operation::flush &&
           operation != Operation::block_status;
}

// How often the target has lost its cache while it held acknowledged writes.
struct CacheLosses {
    uint64_t count = 0;
    uint64_t reported = 0;  // the count when a flush last told any client
};

// Derive from this and keep it alive, with its buffer, until on_complete(). The device queues the
// caller's own objects, so it allocates nothing and cannot run out of room.
class Request : public RequestFields, public ListHook, Pinned {
public:
    // Called exactly once, never from inside submit(). No HCA touches the buffer any more, and
    // the request may be destroyed or submitted again.
    virtual void on_complete(IoStatus status) = 0;

    // The device's own, between submit() and on_complete().
    struct Progress {
        uint64_t bytes_issued = 0;
        uint32_t open_fragments = 0;
        IoStatus status = IoStatus::ok;
        Instant submitted_at;
        Instant waiting_since;                         // the same, in Scheduler::running_time()
        uint64_t losses_known = 0;                     // to its client, by then
        std::optional<uint64_t> losses_at_first_part;  // that went to the target's cache
    } progress;

protected:
    ~Request() = default;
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
