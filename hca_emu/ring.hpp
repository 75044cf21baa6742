#pragma once

#include <bit>
#include <cassert>
#include <cstdint>
#include <vector>

namespace twinpath::emu {

// A queue of fixed capacity. Entries keep their position while they are queued, and slots are
// reused as they are, so that what an entry has allocated serves the next one.
template <typename T>
class Ring {
public:
    explicit Ring(size_t capacity) : slots_(std::bit_ceil(capacity)), capacity_(capacity) {}

    uint64_t head() const { return head_; }
    uint64_t tail() const { return tail_; }
    size_t size() const { return tail_ - head_; }
    size_t capacity() const { return capacity_; }
    bool empty() const { return size() == 0; }
    bool full() const { return size() == capacity_; }

    T& at(uint64_t position) {
        assert(position >= head_ && position < tail_);
        return slots_[position & (slots_.size() - 1)];
    }
    T& front() { return at(head_); }

    // Returns the new last entry, for the caller to fill in.
    T& push() {
        assert(!full());
        return at(tail_++);
    }
    void pop() {
        assert(!empty());
        ++head_;
    }
    void clear() { head_ = tail_; }

    template <typename Predicate>
    void erase_if(Predicate unwanted) {
        uint64_t kept = head_;
        for (uint64_t position = head_; position < tail_; ++position) {
            if (!unwanted(at(position))) {
                at(kept++) = at(position);
            }
        }
        tail_ = kept;
    }

    // Visits unused slots too.
    template <typename Visitor>
    void for_each_slot(Visitor visit) {
        for (T& slot : slots_) {
            visit(slot);
        }
    }

private:
    std::vector<T> slots_;
    size_t capacity_;
    uint64_t head_ = 0;
    uint64_t tail_ = 0;
};

}  // namespace twinpath::emu
