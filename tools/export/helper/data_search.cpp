#include "tools/export/helper/data_search.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstring>
#include <future>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/page_buffer.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

struct Effort {
    uint64_t whole_up_to;
    // Partition tables, and the labels of LVM, RAID, LUKS and ZFS, are near one end or the other.
    uint64_t start;
    uint64_t end;
    uint64_t xfs_slack;
    uint64_t sampled_places;
};

constexpr Effort effort_of(SearchDepth depth) {
    return depth == SearchDepth::essential ? Effort{64 * kMiB, 16 * kMiB, 4 * kMiB, 128 * kKiB, 32}
                                           : Effort{kGiB, 256 * kMiB, 32 * kMiB, 2 * kMiB, 1024};
}

// Partitions tend to start this far past a round number.
constexpr uint64_t kPartitionShift = kMiB;
constexpr uint64_t kExtGroupSize = 128 * kMiB;
constexpr uint64_t kXfsGroups = 32;
constexpr uint64_t kSampleSize = 128 * kKiB;  // has the superblock of whatever starts there

constexpr uint64_t kReadSize = 256 * kKiB;
constexpr size_t kReaders = 16;

std::vector<ByteRange> likely_places(uint64_t size, const Effort& effort) {
    std::vector<ByteRange> places{{0, effort.start}};
    const auto add = [&](uint64_t offset, uint64_t length) {
        const uint64_t begin = std::min(offset / kMiB * kMiB, size);
        places.push_back({begin, begin + std::min(length, size - begin)});
    };
    const auto add_sample = [&](uint64_t offset) {
        add(offset, kSampleSize);
        add(offset + kPartitionShift, kSampleSize);
    };
    add(size - effort.end, size);
    // ext4 has backup superblocks at the powers of 3, 5 and 7, and btrfs at powers of 2.
    for (const uint64_t base : {2, 3, 5, 7}) {
        for (uint64_t group = 1; group <= size / kExtGroupSize; group *= base) {
            add_sample(group * kExtGroupSize);
        }
    }
    for (uint64_t group = 1; group < kXfsGroups; ++group) {
        // Its groups are of about this size.
        add(size / kXfsGroups * group, effort.xfs_slack);
    }
    const uint64_t stride = std::bit_ceil(size / effort.sampled_places);
    for (uint64_t sample = 0; sample <= size / stride; ++sample) {
        add_sample(sample * stride);
    }
    return places;
}

using Finding = Result<std::optional<uint64_t>>;

// Readers take the places in order and finish what they take, so the lowest finding never varies.
class Search {
public:
    Search(int device, std::vector<ByteRange> places, Duration limit)
        : device_(device),
          places_(std::move(places)),
          limit_(limit),
          deadline_(std::chrono::steady_clock::now() + limit) {}

    Finding run() {
        std::array<std::future<Finding>, kReaders> readers;
        for (std::future<Finding>& reader : readers) {
            reader = std::async(std::launch::async, &Search::read_until_found, this);
        }
        std::optional<uint64_t> first;
        Result<void> all_read;
        for (std::future<Finding>& reader : readers) {
            const Finding found = reader.get();
            if (found && *found) {
                first = std::min(**found, first.value_or(**found));
            } else if (!found && (all_read || all_read.error().code == Errc::timed_out)) {
                all_read = found.error();
            }
        }
        if (!first) {
            TWINPATH_TRY(all_read);
        }
        return first;
    }

private:
    Finding read_until_found() {
        Finding found = read_places();
        next_ = places_.size();
        return found;
    }

    Finding read_places() {
        const Result<PageBuffer> buffer = PageBuffer::allocate(kReadSize);
        TWINPATH_TRY(buffer);
        for (size_t index = next_++; index < places_.size(); index = next_++) {
            if (std::chrono::steady_clock::now() > deadline_) {
                return Error{Errc::timed_out,
                             "looking for data on it took more than " + format_duration(limit_)};
            }
            const auto [begin, end] = places_[index];
            const Bytes bytes = buffer->bytes().first(end - begin);
            errno = EIO;  // for a short read
            if (pread(device_, bytes.data(), bytes.size(), static_cast<off_t>(begin)) !=
                std::ssize(bytes)) {
                const int cause = errno;
                return system_error(cause, fmt::format("cannot read it at byte {}", begin));
            }
            // Bytes that all equal their successors are all the same.
            if (bytes[0] != std::byte{0} ||
                std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) != 0) {
                const auto is_data = [](std::byte byte) { return byte != std::byte{0}; };
                return begin + (std::ranges::find_if(bytes, is_data) - bytes.begin());
            }
        }
        return std::nullopt;
    }

    int device_;
    std::vector<ByteRange> places_;
    Duration limit_;
    std::chrono::steady_clock::time_point deadline_;
    std::atomic<size_t> next_ = 0;
};

}  // namespace

std::vector<ByteRange> places_to_search(uint64_t disk_size, SearchDepth depth) {
    const Effort effort = effort_of(depth);
    std::vector<ByteRange> wanted = disk_size <= effort.whole_up_to
                                        ? std::vector{ByteRange{0, disk_size}}
                                        : likely_places(disk_size, effort);
    std::ranges::sort(wanted, {}, &ByteRange::start);
    std::vector<ByteRange> reads;
    uint64_t covered = 0;
    for (const ByteRange& range : wanted) {
        for (covered = std::max(covered, range.start); covered < range.end;
             covered = reads.back().end) {
            reads.push_back({covered, covered + std::min(kReadSize, range.end - covered)});
        }
    }
    return reads;
}

Result<std::optional<uint64_t>> find_data(const std::string& device, uint64_t disk_size,
                                          SearchLimits limits) {
    const FileDescriptor direct(open(device.c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC));
    if (!direct) {
        const int cause = errno;
        return system_error(cause, "cannot open " + device);
    }
    Finding found =
        Search(direct.get(), places_to_search(disk_size, SearchDepth::essential), limits.essential)
            .run();
    if (!found || *found || disk_size <= effort_of(SearchDepth::essential).whole_up_to) {
        return found;
    }
    found =
        Search(direct.get(), places_to_search(disk_size, SearchDepth::thorough), limits.thorough)
            .run();
    return !found && found.error().code == Errc::timed_out ? Finding(std::nullopt) : found;
}

}  // namespace twinpath::exports
