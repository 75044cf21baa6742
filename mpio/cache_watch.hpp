#pragma once

#include <algorithm>
#include <cstdint>

#include "initiator/path.hpp"
#include "mpio/block_device.hpp"

namespace twinpath::mpio {

// A target that names its cache's incarnation tells of a loss that way, and more exactly.
inline bool shows_cache_loss(const initiator::Login& login, scsi::SenseCode attention) {
    return !login.can_be_fenced_by_relogin && (attention == scsi::SenseCode::power_on ||
                                               attention == scsi::SenseCode::power_on_or_reset);
}

// Keeps a flush from vouching for writes that the target has lost with its cache.
class CacheWatch {
public:
    // For a write that was acknowledged without FUA.
    void note_write() { ++writes_; }
    uint64_t writes() const { return writes_; }
    // Rises with each loss, even of a cache that held nothing of ours.
    uint64_t generation() const { return generation_; }
    CacheLosses losses() const { return losses_; }
    bool needs_flush() const { return writes_ > flushed_ || losses_.count > losses_.reported; }
    uint64_t losses_known_to(const Request& request) const {
        return (request.loss_cursor != nullptr ? *request.loss_cursor : own_cursor_).losses_known;
    }

    // Returns whether any write was at risk.
    bool note_cache_loss() {
        const bool had_unflushed = writes_ > flushed_;
        flushed_ = writes_;
        ++generation_;
        losses_.count += had_unflushed ? 1 : 0;
        return had_unflushed;
    }

    // For a flush that the target has carried out, sent when writes() was `covered`. Returns
    // whether it may succeed; if not, its client has now been told.
    bool note_flush(uint64_t covered, const Request& flush) {
        flushed_ = std::max(flushed_, covered);
        LossCursor& cursor = flush.loss_cursor != nullptr ? *flush.loss_cursor : own_cursor_;
        if (!cursor.is_sticky) {
            cursor.losses_known = losses_.reported = losses_.count;
        }
        return flush.progress.losses_known == losses_.count;
    }

private:
    uint64_t writes_ = 0;
    uint64_t flushed_ = 0;
    uint64_t generation_ = 0;
    CacheLosses losses_;
    LossCursor own_cursor_;
};

}  // namespace twinpath::mpio
