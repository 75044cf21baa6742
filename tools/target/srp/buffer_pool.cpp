#include "tools/target/srp/buffer_pool.hpp"

#include <bit>

namespace twinpath::target {
namespace {

unsigned order_of(size_t block_size) {
    return std::countr_zero(block_size / BuddyAllocator::kPageSize);
}

}  // namespace

BuddyAllocator::BuddyAllocator(size_t capacity) : pages_(capacity / kPageSize) {
    size_t page = 0;
    while (page < pages_.size()) {
        const size_t size = std::bit_floor(pages_.size() - page) * kPageSize;
        const unsigned order = std::min(order_of(size), kOrders - 1);
        add_free_block(page, order);
        page += size_t{1} << order;
    }
}

size_t BuddyAllocator::block_size_for(size_t size) {
    return std::bit_ceil(std::max(size, kPageSize));
}

void BuddyAllocator::add_free_block(size_t page, unsigned order) {
    pages_[page].order = static_cast<uint8_t>(order);
    // The block used last is the likeliest to be in the CPU's cache.
    free_blocks_[order].push_front(pages_[page]);
}

std::optional<size_t> BuddyAllocator::allocate(size_t block_size) {
    const unsigned wanted = order_of(block_size);
    unsigned order = wanted;
    while (order < kOrders && free_blocks_[order].empty()) {
        ++order;
    }
    if (order >= kOrders) {
        return std::nullopt;
    }
    const size_t page = &take_front(free_blocks_[order]) - pages_.data();
    while (order > wanted) {
        --order;
        add_free_block(page + (size_t{1} << order), order);
    }
    return page * kPageSize;
}

void BuddyAllocator::release(size_t offset, size_t block_size) {
    size_t page = offset / kPageSize;
    unsigned order = order_of(block_size);
    for (; order + 1 < kOrders; ++order) {
        const size_t buddy = page ^ (size_t{1} << order);
        if (buddy >= pages_.size() || !pages_[buddy].is_linked() || pages_[buddy].order != order) {
            break;
        }
        pages_[buddy].unlink();
        page = std::min(page, buddy);
    }
    add_free_block(page, order);
}

BufferPool::BufferPool(Scheduler& scheduler, PageBuffer memory, size_t limit_per_peer)
    : memory_(std::move(memory)),
      allocator_(memory_.bytes().size()),
      limit_per_peer_(limit_per_peer),
      grant_later_(scheduler, [this] { grant_waiting_leases(); }) {}

BufferPool::Shortage BufferPool::try_grant(BufferLease& lease) {
    BufferAccount& account = lease.account_;
    BufferAccount::Peer& peer = account.peer_->second;
    const size_t size = lease.block_size_;
    if (!account.has_room_for(lease) ||
        (account.bytes_in_use_ > 0 && account.bytes_in_use_ + size > limit_per_peer_ / 2)) {
        return Shortage::in_account;
    }
    if (peer.bytes_in_use + size > limit_per_peer_) {
        return Shortage::in_peer;
    }
    lease.offset_ = allocator_.allocate(size);
    if (!lease.offset_) {
        return Shortage::in_pool;
    }
    *lease.bytes_of_lun_ += size;
    account.bytes_in_use_ += size;
    peer.bytes_in_use += size;
    bytes_in_use_ += size;
    return Shortage::none;
}

void BufferPool::grant_waiting_leases() {
    ++round_;
    IntrusiveList<BufferAccount> passed_over;
    while (!waiting_accounts_.empty()) {
        BufferAccount& account = waiting_accounts_.front();
        if (account.waiting_.empty()) {
            account.unlink();
            continue;
        }
        // Whoever is first in line for what is short keeps it from those behind.
        BufferAccount::Peer& peer = account.peer_->second;
        const auto lease = std::ranges::find_if(
            account.waiting_, std::bind_front(&BufferAccount::has_room_for, &account));
        Shortage shortage = Shortage::in_account;
        if (lease != account.waiting_.end()) {
            shortage = peer.blocked_in_round == round_ ? Shortage::in_peer : try_grant(*lease);
        }
        if (shortage == Shortage::in_pool) {
            break;
        }
        if (shortage == Shortage::in_peer) {
            peer.blocked_in_round = round_;
        }
        account.unlink();
        if (shortage == Shortage::none) {
            waiting_accounts_.push_back(account);
            BufferLease& granted = *lease;
            granted.unlink();
            granted.on_granted_();
        } else {
            passed_over.push_back(account);
        }
    }
    waiting_accounts_.splice(waiting_accounts_.begin(), passed_over);
}

BufferAccount::BufferAccount(BufferPool& pool, const IpAddress& peer)
    : pool_(pool), peer_(pool.peers_.try_emplace(peer).first) {
    ++peer_->second.accounts;
}

BufferAccount::~BufferAccount() {
    if (--peer_->second.accounts == 0) {
        pool_.peers_.erase(peer_);
    }
}

// Whatever its size, so that the leases of one LUN keep their order.
bool BufferAccount::has_room_for(const BufferLease& lease) const {
    const size_t share = pool_.limit_per_peer_ / 2;
    return *lease.bytes_of_lun_ <= 2 * (share - std::min(share, bytes_in_use_));
}

bool BufferLease::acquire(size_t size, uint32_t lun) {
    assert(!offset_ && !is_linked());
    BufferPool& pool = account_.pool_;
    block_size_ = BuddyAllocator::block_size_for(size);
    bytes_of_lun_ = &account_.bytes_by_lun_[lun];
    if (pool.waiting_accounts_.empty() && pool.try_grant(*this) == BufferPool::Shortage::none) {
        return true;
    }
    ++pool.waits_;
    account_.waiting_.push_back(*this);
    if (!account_.is_linked()) {
        pool.waiting_accounts_.push_back(account_);
    }
    pool.grant_later_.schedule();
    return false;
}

void BufferLease::release() {
    if (!offset_ && !is_linked()) {
        return;
    }
    BufferPool& pool = account_.pool_;
    unlink();
    if (offset_) {
        pool.allocator_.release(*offset_, block_size_);
        offset_.reset();
        *bytes_of_lun_ -= block_size_;
        account_.bytes_in_use_ -= block_size_;
        account_.peer_->second.bytes_in_use -= block_size_;
        pool.bytes_in_use_ -= block_size_;
    }
    if (!pool.waiting_accounts_.empty()) {
        pool.grant_later_.schedule();
    }
}

}  // namespace twinpath::target
