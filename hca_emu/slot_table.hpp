#pragma once

#include <cassert>
#include <cstdint>
#include <optional>
#include <vector>

#include "transport/io/random.hpp"

namespace twinpath::emu {

// Values found in constant time by an ID: a slot's index in the low `IndexBits`, and above it a
// generation that changes with each use of the slot. Keys, DMA addresses and QP numbers are the
// low bits of such IDs. The slot that has been free the longest is used next, so that an ID comes
// back as late as possible.
template <typename T, unsigned IndexBits>
class SlotTable {
public:
    static constexpr uint32_t kCapacity = uint32_t{1} << IndexBits;

    explicit SlotTable(uint64_t seed) : random_(seed), salt_(random_.below(kCapacity)) {}

    size_t size() const { return live_count_; }

    // Empty if the table is full.
    std::optional<uint64_t> insert(T value) {
        if (slots_.size() - live_count_ < kGrowth / 2 && slots_.size() < kCapacity) {
            grow();
        }
        if (live_count_ == slots_.size()) {
            return std::nullopt;
        }
        Slot& slot = slots_[first_free_];
        first_free_ = slot.next_free;
        ++live_count_;
        slot.id = next_generation(slot.id);
        slot.live = true;
        slot.value = std::move(value);
        return slot.id;
    }

    // Compares only the low `bits` of the ID.
    T* find(uint64_t id, unsigned bits = 64) {
        const size_t index = index_of(id);
        if (index >= slots_.size()) {
            return nullptr;
        }
        Slot& slot = slots_[index];
        const bool matches = (slot.id ^ id) << (64 - bits) == 0;
        return slot.live && matches ? &slot.value : nullptr;
    }

    // The slot must be in use.
    void erase(uint64_t id) {
        const size_t index = index_of(id);
        assert(slots_[index].live);
        slots_[index].live = false;
        append_free(index, slots_.size() - live_count_);
        --live_count_;
    }

    // Calls visit(id, value), which may erase.
    template <typename Visitor>
    void for_each(Visitor visit) const {
        for (const Slot& slot : slots_) {
            if (slot.live) {
                visit(slot.id, slot.value);
            }
        }
    }

private:
    static constexpr size_t kGrowth = 1024;
    static_assert(kCapacity % kGrowth == 0);

    struct Slot {
        uint64_t id = 0;
        uint32_t next_free = 0;
        bool live = false;
        T value{};
    };

    // Skips generations that could make a truncated ID all zeros or all ones, which are reserved.
    static uint64_t next_generation(uint64_t id) {
        for (;;) {
            id += kCapacity;
            const auto low_byte = static_cast<uint8_t>(id >> IndexBits);
            if (low_byte != 0 && low_byte != UINT8_MAX) {
                return id;
            }
        }
    }

    size_t index_of(uint64_t id) const { return (id ^ salt_) % kCapacity; }

    void grow() {
        for (size_t added = 0; added < kGrowth; ++added) {
            const size_t index = slots_.size();
            slots_.push_back({.id = random_.next() << IndexBits | (index ^ salt_)});
            append_free(index, index - live_count_);
        }
    }

    void append_free(size_t index, size_t already_free) {
        uint32_t& link = already_free == 0 ? first_free_ : slots_[last_free_].next_free;
        link = static_cast<uint32_t>(index);
        last_free_ = link;
    }

    Random random_;
    uint64_t salt_;  // makes two tables use different indices
    std::vector<Slot> slots_;
    size_t live_count_ = 0;
    uint32_t first_free_ = 0;
    uint32_t last_free_ = 0;
};

}  // namespace twinpath::emu
