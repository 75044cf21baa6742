#pragma once

#include <vector>

#include "transport/io/page_buffer.hpp"

namespace twinpath::exports::nbd {

// Page-aligned buffers of any size out of fixed memory. The lowest gap that fits is taken, so a
// light load touches few pages and keeps them in the cache.
class PayloadArena {
public:
    PayloadArena(PageBuffer memory, size_t max_buffers);

    // Empty if no gap is large enough at present.
    Bytes take(size_t size);
    void give_back(Bytes buffer);
    bool owns(ConstBytes buffer) const;

private:
    struct Extent {
        size_t begin;
        size_t end;
    };

    PageBuffer memory_;
    std::vector<Extent> taken_;  // sorted
};

}  // namespace twinpath::exports::nbd
