#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace twinpath::mpio {

// Keeps a flush from vouching for writes that the target has lost with its cache.
class CacheWatch {
public:
    // For a write that was acknowledged without FUA.
    void note_write() { ++writes_; }
    uint64_t writes() const { return writes_; }
    bool needs_flush() const { return writes_ > flushed_ || has_unreported_loss_; }

    // Returns whether any write was at risk.
    bool note_cache_loss() {
        const bool had_unflushed = writes_ > flushed_;
        flushed_ = writes_;
        has_unreported_loss_ |= had_unflushed;
        return had_unflushed;
    }

    // For a flush that the target has carried out, sent when writes() was `covered`. Returns
    // whether it may succeed; a loss fails one flush.
    bool note_flush(uint64_t covered) {
        flushed_ = std::max(flushed_, covered);
        return !std::exchange(has_unreported_loss_, false);
    }

private:
    uint64_t writes_ = 0;
    uint64_t flushed_ = 0;
    bool has_unreported_loss_ = false;
};

}  // namespace twinpath::mpio
