#include "tools/target/store/written_pages.hpp"

#include <bit>

namespace twinpath::target {

void WrittenPages::grow(uint64_t size) {
    chunks_.resize(size / kPageSize / kPagesPerChunk + 1);
}

void WrittenPages::add(ByteRange range) {
    mark(range.start / kPageSize, (range.end + kPageSize - 1) / kPageSize, true);
}

void WrittenPages::remove(ByteRange range) {
    mark((range.start + kPageSize - 1) / kPageSize, range.end / kPageSize, false);
}

void WrittenPages::mark(uint64_t page, uint64_t end, bool is_written) {
    while (page < end) {
        const uint64_t bit = page % kPagesPerWord;
        const uint64_t count = std::min(end - page, kPagesPerWord - bit);
        const uint64_t mask = UINT64_MAX >> (kPagesPerWord - count) << bit;
        std::unique_ptr<Chunk>& chunk = chunks_[page / kPagesPerChunk];
        if (!chunk && is_written) {
            chunk = std::make_unique<Chunk>();
        }
        if (chunk) {
            uint64_t& word = (*chunk)[page % kPagesPerChunk / kPagesPerWord];
            word = is_written ? word | mask : word & ~mask;
        }
        page += count;
    }
}

uint64_t WrittenPages::find(uint64_t page, uint64_t end, bool is_written) const {
    for (; page < end; page += kPagesPerWord - page % kPagesPerWord) {
        const std::unique_ptr<Chunk>& chunk = chunks_[page / kPagesPerChunk];
        const uint64_t word = chunk ? (*chunk)[page % kPagesPerChunk / kPagesPerWord] : 0;
        if (const uint64_t matches = (is_written ? word : ~word) >> page % kPagesPerWord) {
            return std::min(page + std::countr_zero(matches), end);
        }
    }
    return end;
}

void WrittenPages::find_holes(StoreRequest& map) const {
    const uint64_t end = map.offset + map.length;
    const uint64_t end_page = (end + kPageSize - 1) / kPageSize;
    uint64_t page = map.offset / kPageSize;
    while ((page = find(page, end_page, false)) < end_page) {
        const uint64_t start = std::max(page * kPageSize, map.offset);
        if (map.holes.size() == map.max_holes) {
            map.length = start - map.offset;
            return;
        }
        page = find(page, end_page, true);
        map.holes.push_back({start, std::min(page * kPageSize, end)});
    }
}

uint64_t WrittenPages::end_of_run(ByteRange range, bool is_written) const {
    const uint64_t end_page = (range.end + kPageSize - 1) / kPageSize;
    return std::clamp(find(range.start / kPageSize, end_page, !is_written) * kPageSize, range.start,
                      range.end);
}

std::vector<std::byte> WrittenPages::save() const {
    std::vector<std::byte> saved;
    for (uint64_t index = 0; index < chunks_.size(); ++index) {
        if (chunks_[index]) {
            const SavedChunk chunk{index, *chunks_[index]};
            saved.resize(saved.size() + sizeof(chunk));
            std::memcpy(&saved[saved.size() - sizeof(chunk)], &chunk, sizeof(chunk));
        }
    }
    return saved;
}

bool WrittenPages::load(ConstBytes saved) {
    for (SavedChunk chunk{}; saved.size() >= sizeof(chunk); saved = saved.subspan(sizeof(chunk))) {
        std::memcpy(&chunk, saved.data(), sizeof(chunk));
        if (chunk.index >= chunks_.size()) {
            return false;
        }
        chunks_[chunk.index] = std::make_unique<Chunk>(chunk.words);
    }
    return saved.empty();
}

}  // namespace twinpath::target
