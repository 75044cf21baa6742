#pragma once

#include <boost/circular_buffer.hpp>
#include <optional>

#include "transport/io/bytes.hpp"
#include "transport/io/time.hpp"

namespace twinpath::mpio {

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
        uint64_t offset = 0;
        uint64_t length = 0;
    };

    // These bound the memory, to about 2 MiB, and what one flush may have to read back.
    static constexpr size_t kMaxChanges = 16384;
    static constexpr uint64_t kMaxBytes = 128 * kMiB;

    explicit WriteJournal(uint32_t block_size) : block_size_(block_size) {}

    bool is_empty() const { return changes_.empty(); }
    bool is_full() const { return changes_.size() >= kMaxChanges || bytes_ >= kMaxBytes; }
    // Whether it is half full, and a flush would help.
    bool wants_flush() const;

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
    enum class State { in_flight, unflushed, settled };

    struct Change {
        Extent extent;
        Contents contents = Contents::data;
        State state = State::in_flight;
        uint64_t first_checksum = 0;
        uint64_t count = 0;
        Serial first_to_follow = 0;  // the first change that was sent after this one had ended
        Instant seen_at;
    };

    Serial end() const { return first_ + changes_.size(); }
    bool is_unflushed(Serial serial) const;
    bool has_block(const Change& change, uint64_t offset, ConstBytes block) const;
    std::vector<Extent> possible_overwrites(Serial serial) const;
    void drop_settled();

    uint32_t block_size_;
    boost::circular_buffer<Change> changes_;
    Serial first_ = 0;
    Serial first_unsettled_ = 0;
    size_t unflushed_ = 0;
    uint64_t bytes_ = 0;
    boost::circular_buffer<uint32_t> checksums_;  // one for each block of data
    uint64_t first_checksum_ = 0;
};

}  // namespace twinpath::mpio
