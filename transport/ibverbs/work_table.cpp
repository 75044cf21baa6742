#include "transport/ibverbs/work_table.hpp"

namespace twinpath::ibverbs {

WorkTable* WorkDirectory::find(uint64_t wr_id) const {
    const auto found = tables_.find(static_cast<uint32_t>(wr_id >> 32));
    return found == tables_.end() ? nullptr : found->second;
}

WorkTable::WorkTable(WorkDirectory& directory, uint32_t depth, Completes order)
    : directory_(directory), order_(order), slots_(depth) {
    enter_directory();
}

WorkTable::~WorkTable() {
    discard_all();
    directory_.tables_.erase(serial_);
}

std::optional<PostedWork> WorkTable::take(uint64_t wr_id) {
    const auto slot = static_cast<uint32_t>(wr_id);
    if (slot >= slots_.size() || !slots_[slot]) {
        return std::nullopt;
    }
    const PostedWork work = *slots_[slot];
    if (order_ == Completes::in_order) {
        for (; oldest_ != slot; oldest_ = following(oldest_)) {
            release(oldest_);
        }
        oldest_ = following(slot);
    }
    release(slot);
    return work;
}

void WorkTable::discard_all() {
    for (uint32_t slot = 0; slot < slots_.size(); ++slot) {
        if (slots_[slot]) {
            release(slot);
        }
    }
    oldest_ = next_;
    directory_.tables_.erase(serial_);
    enter_directory();
}

void WorkTable::enter_directory() {
    do {
        serial_ = directory_.next_serial_++;
    } while (!directory_.tables_.try_emplace(serial_, this).second);
}

void WorkTable::record(const PostedWork& work) {
    if (work.flags.has(verbs::WorkFlag::local_solicited)) {
        ++directory_.local_solicited_;
    }
    slots_[next_] = work;
    next_ = following(next_);
    ++used_;
}

void WorkTable::release(uint32_t slot) {
    if (slots_[slot]->flags.has(verbs::WorkFlag::local_solicited)) {
        --directory_.local_solicited_;
    }
    slots_[slot].reset();
    --used_;
}

}  // namespace twinpath::ibverbs
