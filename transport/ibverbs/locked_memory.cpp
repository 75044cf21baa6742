#include "transport/ibverbs/locked_memory.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "transport/io/bytes.hpp"

namespace twinpath::ibverbs {
namespace {

constexpr size_t kSmallestChunk = 64 * kKiB;
constexpr size_t kLargestChunk = kMiB;
// Small enough that many paths get one each.
constexpr size_t kChunksInLimit = 32;
constexpr size_t kMostChunksInPool = 64;

constexpr size_t kReserveDivisor = 4;
constexpr Duration kRefusalHolds = 10s;

bool may_lock_without_limit() {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    return syscall(SYS_capget, &header, sets.data()) == 0 &&
           (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

size_t limit_of_process() {
    rlimit limit{};
    const bool is_limited = !may_lock_without_limit() && getrlimit(RLIMIT_MEMLOCK, &limit) == 0;
    return is_limited ? limit.rlim_cur : SIZE_MAX;
}

}  // namespace

LockedMemory& LockedMemory::of_process() {
    static LockedMemory books(limit_of_process());
    return books;
}

LockedMemory::Entry LockedMemory::enter(std::atomic<size_t>& account, size_t amount) {
    account += amount;
    return Entry(&account, Refund{amount});
}

void LockedMemory::note_refusal(size_t wanted, Instant now) {
    lowered_limit_ = std::min(limit_at(now), region_bytes_ + chunk_bytes_ + wanted);
    lowered_until_ = now + kRefusalHolds;
}

size_t LockedMemory::limit_at(Instant now) const {
    return now < lowered_until_.load() ? lowered_limit_.load() : limit_;
}

size_t LockedMemory::chunk_size() const {
    return std::clamp(std::bit_floor(limit_ / kChunksInLimit), kSmallestChunk, kLargestChunk);
}

size_t LockedMemory::chunks_for_each_pool(Instant now) const {
    const size_t limit = limit_at(now);
    const size_t usable = limit - limit / kReserveDivisor;
    const size_t for_pools = usable - std::min<size_t>(usable, region_bytes_);
    return std::clamp<size_t>(for_pools / std::max<size_t>(pools_, 1) / chunk_size(), 1,
                              kMostChunksInPool);
}

}  // namespace twinpath::ibverbs
