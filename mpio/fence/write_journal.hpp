#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <vector>

#include "transport/io/bytes.hpp"
#include "transport/io/time.hpp"

namespace twinpath::mpio {

// A process can be killed between any two instructions. What it stored before this is then there
// for its successor if anything after it is.
inline void keep_stores_in_order() {
    std::atomic_signal_fence(std::memory_order_release);
}

// Checksums of what has been written and not flushed, by which to tell whether a target still has
// it. Changes are listed in the order in which they were sent.
class WriteJournal {
public:
    // Of one change. They count up, and are never used again.
    using Serial = uint64_t;

    enum class Contents {
        data,
        zeros,
        unchecked,  // it is durable at once, or leaves the blocks undefined
    };

    struct Extent {
        uint64_t offset;
        uint64_t length;
    };

    // These bound the memory, to about 2 MiB, and what one flush may have to read back.
    static constexpr size_t kMaxChanges = 16384;
    static constexpr uint64_t kMaxBytes = 128 * kMiB;

    static constexpr uint64_t kMaxChangeSize = kMiB;

    // All that a successor needs. The rings are read only where they have been written.
    class Record {
        friend class WriteJournal;

        static constexpr size_t kSmallestBlock = 512;
        enum class State { in_flight, unflushed, settled };

        struct Change {
            Extent extent;
            Contents contents;
            State state;
            uint64_t first_checksum;
            uint64_t count;
            Serial first_to_follow;  // the first change that was sent after this one had ended
            Duration seen_at;        // since the clock began
        };

        Serial first_ = 0;
        Serial end_ = 0;
        std::array<Change, kMaxChanges> changes_;
        std::array<uint32_t, (kMaxBytes + kMaxChangeSize) / kSmallestBlock> checksums_;
    };

    // What `record` holds is a predecessor's: its changes in flight count as failed, and nobody
    // has seen the rest.
    WriteJournal(Record& record, uint32_t block_size);

    bool is_empty() const { return size() == 0; }
    bool is_full() const { return size() >= kMaxChanges || bytes_ >= kMaxBytes; }
    // Whether it is half full, and a flush would help.
    bool wants_flush() const;

    // Only while it is not full.
    Serial note_sent(Extent extent, Contents contents, ConstBytes data, Instant now);
    // `count` is the write's place among those that were acknowledged.
    void note_acknowledged(Serial serial, uint64_t count);
    void note_failed(Serial serial);
    // Forgets the first `count` writes that were acknowledged.
    void retire(uint64_t count);

    // The next of those writes, from `from` on, that was last known to be in the target before
    // `since`.
    std::optional<Serial> next_unseen(Serial from, uint64_t count, Instant since) const;
    // Empty once it is retired.
    std::optional<Extent> extent_of(Serial serial) const;
    // Whether `found`, read from `offset` within that write, is what it or a later change left.
    bool matches(Serial serial, uint64_t offset, ConstBytes found) const;
    void note_seen(Serial serial, Instant at);

private:
    using Change = Record::Change;
    using State = Record::State;

    Serial first() const { return record_.first_; }
    Serial end() const { return record_.end_; }
    size_t size() const { return end() - first(); }
    Change& change_at(Serial serial) const { return record_.changes_[serial % kMaxChanges]; }
    uint32_t& checksum_at(uint64_t index) const;
    static uint64_t checked_bytes(const Change& change);
    bool is_unflushed(Serial serial) const;
    bool has_block(const Change& change, uint64_t offset, ConstBytes block) const;
    std::vector<Extent> possible_overwrites(Serial serial) const;
    void drop_settled();

    Record& record_;
    uint32_t block_size_;
    Serial first_unsettled_;
    size_t unflushed_ = 0;
    uint64_t bytes_ = 0;
    uint64_t next_checksum_ = 0;  // there is one for each block of data
};

}  // namespace twinpath::mpio
