#include "tools/target/store/cut_watch.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace twinpath::target {
namespace {

// What the kernel knows already. Asking a file server would stop every LUN while that one hangs.
std::optional<uint64_t> cached_length(const BackingFile& file) {
    if (file.is_block_device) {
        const Result<uint64_t> length = file.measure();
        return length ? std::optional(*length) : std::nullopt;
    }
    struct statx status{};
    const bool is_known =
        statx(file.data.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &status) == 0;
    return is_known ? std::optional<uint64_t>(status.stx_size) : std::nullopt;
}

}  // namespace

bool RangeSet::overlaps(ByteRange range) const {
    const auto after = ends_.lower_bound(range.end);
    return after != ends_.begin() && std::prev(after)->second > range.start;
}

void RangeSet::add(ByteRange range) {
    remove(range);
    ends_.emplace(range.start, range.end);
}

bool RangeSet::remove(ByteRange range) {
    const bool had_any = overlaps(range);
    while (overlaps(range)) {
        const auto last = std::prev(ends_.lower_bound(range.end));
        const auto [start, end] = *last;
        ends_.erase(last);
        if (start < range.start) {
            ends_.emplace(start, range.start);
        }
        if (end > range.end) {
            ends_.emplace(range.end, end);
        }
    }
    return had_any;
}

std::vector<ByteRange> RangeSet::list(size_t limit) const {
    std::vector<ByteRange> ranges;
    for (auto next = ends_.begin(); next != ends_.end() && ranges.size() < limit; ++next) {
        ranges.push_back({next->first, next->second});
    }
    if (!ranges.empty()) {
        ranges.back().end = ends_.rbegin()->second;
    }
    return ranges;
}

CutWatch::CutWatch(const BackingFile& file, const std::vector<ByteRange>& lost) : file_(file) {
    for (const ByteRange range : lost) {
        lost_.add(range);
    }
}

void CutWatch::set_size(uint64_t size) {
    size_ = size;
    length_ = size;
}

void CutWatch::note_write(ByteRange range) {
    writes_since_check_.push_back(range);
    length_ = std::max(length_, range.end);
}

std::optional<uint64_t> CutWatch::check(const std::function<std::vector<ByteRange>()>& in_flight) {
    const uint64_t length = std::min(cached_length(file_).value_or(length_), size_);
    if (length >= std::exchange(length_, length)) {
        writes_since_check_.clear();
        return std::nullopt;
    }
    std::ranges::copy(in_flight(), std::back_inserter(writes_since_check_));
    const bool may_have_regrown =
        !file_.is_block_device &&
        std::ranges::count(writes_since_check_, length, &ByteRange::end) > 0;
    constexpr uint64_t kSector = 512;
    const uint64_t cut = (may_have_regrown ? end_of_old_data(length) : length) / kSector * kSector;
    writes_since_check_.clear();
    lost_.add({cut, size_});
    return cut;
}

// The cut cannot lie below the last block of data that no recent write can have put there.
uint64_t CutWatch::end_of_old_data(uint64_t length) const {
    const int fd = file_.data.get();
    RangeSet data;
    for (off_t start = lseek(fd, 0, SEEK_DATA); start >= 0 && std::cmp_less(start, length);) {
        const off_t end = lseek(fd, start, SEEK_HOLE);
        if (end <= start) {
            break;
        }
        data.add({static_cast<uint64_t>(start), std::min<uint64_t>(end, length)});
        start = lseek(fd, end, SEEK_DATA);
    }
    struct stat status{};
    fstat(fd, &status);
    const uint64_t block = std::max<uint64_t>(status.st_blksize, 1);
    for (const ByteRange write : writes_since_check_) {
        data.remove({write.start / block * block, (write.end + block - 1) / block * block});
    }
    return data.empty() ? 0 : (data.list(1).front().end - 1) / block * block;
}

}  // namespace twinpath::target
