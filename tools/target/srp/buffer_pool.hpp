#pragma once

#include <map>
#include <vector>

#include "tools/target/options.hpp"
#include "transport/io/page_buffer.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::target {

// Hands out blocks of a power of two of pages, and joins them again as they come back.
class BuddyAllocator : Pinned {
public:
    static constexpr size_t kPageSize = 4 * kKiB;

    explicit BuddyAllocator(size_t capacity);

    static size_t block_size_for(size_t size);
    // Both take a size from block_size_for(). A block is named by its offset.
    std::optional<size_t> allocate(size_t block_size);
    void release(size_t offset, size_t block_size);

private:
    static constexpr unsigned kOrders = 12;
    static_assert(kPageSize << (kOrders - 1) == kMaxTransferLimit);

    // Linked if a free block starts here.
    struct Page : ListHook {
        uint8_t order = 0;
    };

    void add_free_block(size_t page, unsigned order);

    std::array<IntrusiveList<Page>, kOrders> free_blocks_;
    std::vector<Page> pages_;
};

class BufferAccount;
class BufferPool;

// One command's buffer, or its place in the queue for one.
class BufferLease : public ListHook, Pinned {
public:
    BufferLease(BufferAccount& account, std::function<void()> on_granted)
        : account_(account), on_granted_(std::move(on_granted)) {}
    ~BufferLease() { release(); }

    // If this returns false, `on_granted` is called later.
    bool acquire(size_t size, uint32_t lun);
    // Gives the buffer back, or stops waiting for it.
    void release();

    // In the pool's memory.
    size_t offset() const { return *offset_; }

private:
    friend class BufferAccount;
    friend class BufferPool;

    BufferAccount& account_;
    std::function<void()> on_granted_;
    size_t block_size_ = 0;
    size_t* bytes_of_lun_ = nullptr;  // in the account
    std::optional<size_t> offset_;
};

// One channel's share. It is half of its peer's, so that a dead channel leaves some for the others.
// A LUN stops at twice what is left of the share, so that one whose store hangs does the same.
class BufferAccount : public ListHook, Pinned {
public:
    BufferAccount(BufferPool& pool, const IpAddress& peer);
    ~BufferAccount();

private:
    friend class BufferLease;
    friend class BufferPool;

    struct Peer {
        size_t accounts = 0;
        size_t bytes_in_use = 0;
        uint64_t blocked_in_round = 0;
    };

    bool has_room_for(const BufferLease& lease) const;

    BufferPool& pool_;
    std::map<IpAddress, Peer>::iterator peer_;
    size_t bytes_in_use_ = 0;
    std::map<uint32_t, size_t> bytes_by_lun_;
    IntrusiveList<BufferLease> waiting_;
};

// The data buffers of all channels. A command needs one buffer and holds none while it waits, so
// there is no deadlock. Channels take turns, and small requests cannot starve a large one.
class BufferPool : Pinned {
public:
    BufferPool(Scheduler& scheduler, PageBuffer memory, size_t limit_per_peer);

    Bytes memory() const { return memory_.bytes(); }
    size_t bytes_in_use() const { return bytes_in_use_; }
    uint64_t waits() const { return waits_; }

private:
    friend class BufferAccount;
    friend class BufferLease;

    enum class Shortage { none, in_account, in_peer, in_pool };

    Shortage try_grant(BufferLease& lease);
    void grant_waiting_leases();

    PageBuffer memory_;
    BuddyAllocator allocator_;
    size_t limit_per_peer_;
    size_t bytes_in_use_ = 0;
    uint64_t waits_ = 0;
    uint64_t round_ = 0;
    std::map<IpAddress, BufferAccount::Peer> peers_;
    IntrusiveList<BufferAccount> waiting_accounts_;
    Deferred grant_later_;
};

}  // namespace twinpath::target
