#pragma once

#include <memory>

#include "tools/export/nbd/payload_arena.hpp"
#include "tools/export/nbd/protocol.hpp"

namespace twinpath::exports::nbd {

// The buffers of one connection: a little memory of its own, and loans from a pool that all share.
// Nobody waits for the pool, so clients that never give it back hold up no other.
class PayloadMemory {
public:
    static constexpr size_t kOwnSize = kMiB;

    static Result<std::shared_ptr<PayloadArena>> create_pool(size_t size);
    static Result<PayloadMemory> create(std::shared_ptr<PayloadArena> pool);

    // Each is empty only while the connection has other buffers, whose return makes room.
    // A read of more than kOwnSize may get just that much, and then goes through it in pieces.
    Bytes take_for_read(size_t size);
    Bytes take_for_write(size_t size);
    void give_back(Bytes buffer);

private:
    PayloadMemory(std::shared_ptr<PayloadArena> pool, PageBuffer own, PageBuffer overflow);

    Bytes take(size_t size);

    std::shared_ptr<PayloadArena> pool_;
    PayloadArena own_;
    PageBuffer overflow_;  // resident only while it holds a large write that the pool could not
    size_t borrowed_ = 0;  // from the pool and the overflow
};

}  // namespace twinpath::exports::nbd
