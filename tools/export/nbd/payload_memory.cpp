#include "tools/export/nbd/payload_memory.hpp"

#include <sys/mman.h>

namespace twinpath::exports::nbd {
namespace {

constexpr size_t kUsualBuffers = 256;

}  // namespace

Result<std::shared_ptr<PayloadArena>> PayloadMemory::create_pool(size_t size) {
    Result<PageBuffer> memory = PageBuffer::allocate(size);
    TWINPATH_TRY(memory);
    return std::make_shared<PayloadArena>(*std::move(memory), kUsualBuffers);
}

Result<PayloadMemory> PayloadMemory::create(std::shared_ptr<PayloadArena> pool) {
    Result<PageBuffer> own = PageBuffer::allocate(kOwnSize);
    TWINPATH_TRY(own);
    Result<PageBuffer> overflow = PageBuffer::allocate(kMaxPayload);
    TWINPATH_TRY(overflow);
    return PayloadMemory(std::move(pool), *std::move(own), *std::move(overflow));
}

PayloadMemory::PayloadMemory(std::shared_ptr<PayloadArena> pool, PageBuffer own,
                             PageBuffer overflow)
    : pool_(std::move(pool)), own_(std::move(own), kUsualBuffers), overflow_(std::move(overflow)) {}

Bytes PayloadMemory::take(size_t size) {
    Bytes buffer = own_.take(size);
    if (buffer.empty() && borrowed_ + size <= kMaxPayload) {
        buffer = pool_->take(size);
        borrowed_ += buffer.size();
    }
    return buffer;
}

Bytes PayloadMemory::take_for_read(size_t size) {
    const Bytes whole = take(size);
    return whole.empty() && size > kOwnSize && borrowed_ == 0 ? own_.take(kOwnSize) : whole;
}

Bytes PayloadMemory::take_for_write(size_t size) {
    const Bytes buffer = take(size);
    if (!buffer.empty() || size <= kOwnSize || borrowed_ > 0) {
        return buffer;
    }
    borrowed_ = size;
    return overflow_.bytes().first(size);
}

void PayloadMemory::give_back(Bytes buffer) {
    if (own_.owns(buffer)) {
        own_.give_back(buffer);
        return;
    }
    borrowed_ -= buffer.size();
    if (pool_->owns(buffer)) {
        pool_->give_back(buffer);
    } else {
        madvise(buffer.data(), kMaxPayload, MADV_DONTNEED);
    }
}

}  // namespace twinpath::exports::nbd
