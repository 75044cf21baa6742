#pragma once

#include "tools/target/backing_store.hpp"

namespace twinpath::target {

// Which pages of a memory store may hold data. The kernel cannot say: a page that is swapped out
// is not resident, and one that was only read is.
class WrittenPages {
public:
    void grow(uint64_t size);
    // Every page that the range touches.
    void add(ByteRange range);
    // Only the pages that it covers.
    void remove(ByteRange range);
    void find_holes(StoreRequest& map) const;
    // Where the written, or the unwritten, bytes at the start of the range end.
    uint64_t end_of_run(ByteRange range, bool is_written) const;

    // For another program on this machine. load() follows grow(), and is false for nonsense.
    std::vector<std::byte> save() const;
    bool load(ConstBytes saved);

private:
    static constexpr uint64_t kPageSize = 4 * kKiB;
    static constexpr uint64_t kPagesPerWord = 64;
    static constexpr uint64_t kWordsPerChunk = 512;
    static constexpr uint64_t kPagesPerChunk = kPagesPerWord * kWordsPerChunk;
    using Chunk = std::array<uint64_t, kWordsPerChunk>;

    struct SavedChunk {
        uint64_t index;
        Chunk words;
    };

    void mark(uint64_t page, uint64_t end, bool is_written);
    // Gives `end` if there is no such page before it.
    uint64_t find(uint64_t page, uint64_t end, bool is_written) const;

    std::vector<std::unique_ptr<Chunk>> chunks_;  // null until written
};

}  // namespace twinpath::target
