#pragma once

#include <algorithm>
#include <cstdint>

#include "initiator/path.hpp"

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
    uint64_t losses_reported() const { return losses_reported_; }
    bool needs_flush() const { return writes_ > flushed_ || losses_ > losses_reported_; }

    // Returns whether any write was at risk.
    bool note_cache_loss() {
        const bool had_unflushed = writes_ > flushed_;
        flushed_ = writes_;
        ++generation_;
        losses_ += had_unflushed ? 1 : 0;
        return had_unflushed;
    }

    // For a flush that the target has carried out, sent when writes() was `covered`. Returns
    // whether it may succeed: a loss fails every flush submitted before one has reported it.
    bool note_flush(uint64_t covered, uint64_t reported_at_submission) {
        flushed_ = std::max(flushed_, covered);
        losses_reported_ = losses_;
        return reported_at_submission == losses_;
    }

private:
    uint64_t writes_ = 0;
    uint64_t flushed_ = 0;
    uint64_t generation_ = 0;
    uint64_t losses_ = 0;
    uint64_t losses_reported_ = 0;
};

}  // namespace twinpath::mpio
