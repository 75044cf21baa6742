#pragma once

#include <atomic>
#include <memory>

#include "transport/io/pinned.hpp"
#include "transport/io/time.hpp"

namespace twinpath::ibverbs {

// The books of the memory that a process has pinned, which RLIMIT_MEMLOCK bounds. Staging pools
// divide what the rest leaves, short of a reserve for the next login. Any thread may call.
class LockedMemory : Pinned {
    struct Refund {
        void operator()(std::atomic<size_t>* account) const { *account -= amount; }
        size_t amount;
    };

public:
    // It stays in the books while this lives.
    using Entry = std::unique_ptr<std::atomic<size_t>, Refund>;

    static LockedMemory& of_process();
    explicit LockedMemory(size_t limit) : limit_(limit) {}

    Entry enter_region(size_t bytes) { return enter(region_bytes_, bytes); }
    Entry enter_chunk() { return enter(chunk_bytes_, chunk_size()); }
    Entry enter_pool() { return enter(pools_, 1); }

    // The kernel refused `wanted` more bytes. Something else has pinned memory too, so for a while
    // the limit is taken to be lower.
    void note_refusal(size_t wanted, Instant now);

    // Pools grow by this much.
    size_t chunk_size() const;
    // At least one.
    size_t chunks_for_each_pool(Instant now) const;

private:
    static Entry enter(std::atomic<size_t>& account, size_t amount);
    size_t limit_at(Instant now) const;

    const size_t limit_;
    std::atomic<size_t> region_bytes_ = 0;
    std::atomic<size_t> chunk_bytes_ = 0;
    std::atomic<size_t> pools_ = 0;
    std::atomic<size_t> lowered_limit_ = 0;
    std::atomic<Instant> lowered_until_ = Instant::min();
};

}  // namespace twinpath::ibverbs
