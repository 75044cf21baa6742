#include "mpio/fence/write_journal.hpp"

#include <isa-l/crc.h>

#include <algorithm>

namespace twinpath::mpio {
namespace {

uint32_t checksum_of(ConstBytes block) {
    return crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(block.data()), block.size());
}

// It grows to the size in use, and allocates nothing from then on.
template <typename T>
void append(boost::circular_buffer<T>& ring, const T& item) {
    if (ring.full()) {
        ring.set_capacity(std::max<size_t>(2 * ring.capacity(), 64));
    }
    ring.push_back(item);
}

bool overlap(WriteJournal::Extent first, WriteJournal::Extent second) {
    return first.offset < second.offset + second.length &&
           second.offset < first.offset + first.length;
}

}  // namespace

bool WriteJournal::wants_flush() const {
    return unflushed_ > 0 && (2 * changes_.size() >= kMaxChanges || 2 * bytes_ >= kMaxBytes);
}

WriteJournal::Serial WriteJournal::note_sent(Extent extent, Contents contents, ConstBytes data,
                                             Instant now) {
    append(changes_, {.extent = extent,
                      .contents = contents,
                      .first_checksum = first_checksum_ + checksums_.size(),
                      .seen_at = now});
    bytes_ += contents == Contents::unchecked ? 0 : extent.length;
    for (size_t at = 0; contents == Contents::data && at < extent.length; at += block_size_) {
        append(checksums_, checksum_of(data.subspan(at, block_size_)));
    }
    return end() - 1;
}

void WriteJournal::note_acknowledged(Serial serial, uint64_t count) {
    Change& change = changes_[serial - first_];
    if (change.contents == Contents::unchecked) {
        return note_failed(serial);
    }
    change.state = State::unflushed;
    change.count = count;
    change.first_to_follow = end();
    ++unflushed_;
}

void WriteJournal::note_failed(Serial serial) {
    Change& change = changes_[serial - first_];
    change.state = State::settled;
    change.first_to_follow = end();
    drop_settled();
}

void WriteJournal::retire(uint64_t count) {
    for (Change& change : changes_) {
        if (change.state == State::unflushed && change.count <= count) {
            change.state = State::settled;
            --unflushed_;
        }
    }
    drop_settled();
}

// A settled change stays while it could explain what is found in place of an unsettled one.
void WriteJournal::drop_settled() {
    while (first_unsettled_ < end() &&
           changes_[first_unsettled_ - first_].state == State::settled) {
        ++first_unsettled_;
    }
    while (first_ < first_unsettled_ && changes_.front().first_to_follow <= first_unsettled_) {
        const Change& change = changes_.front();
        bytes_ -= change.contents == Contents::unchecked ? 0 : change.extent.length;
        if (change.contents == Contents::data) {
            checksums_.erase_begin(change.extent.length / block_size_);
            first_checksum_ += change.extent.length / block_size_;
        }
        changes_.pop_front();
        ++first_;
    }
}

bool WriteJournal::is_unflushed(Serial serial) const {
    return serial >= first_ && changes_[serial - first_].state == State::unflushed;
}

std::optional<WriteJournal::Serial> WriteJournal::next_unseen(Serial from, uint64_t count,
                                                              Instant since) const {
    for (Serial serial = std::max(from, first_); serial < end(); ++serial) {
        const Change& change = changes_[serial - first_];
        if (is_unflushed(serial) && change.count <= count && change.seen_at < since) {
            return serial;
        }
    }
    return std::nullopt;
}

std::optional<WriteJournal::Extent> WriteJournal::extent_of(Serial serial) const {
    return is_unflushed(serial) ? std::optional(changes_[serial - first_].extent) : std::nullopt;
}

bool WriteJournal::matches(Serial serial, uint64_t offset, ConstBytes found) const {
    if (!is_unflushed(serial)) {
        return true;
    }
    std::optional<std::vector<Extent>> overwrites;
    for (size_t at = 0; at < found.size(); at += block_size_) {
        if (has_block(changes_[serial - first_], offset + at, found.subspan(at, block_size_))) {
            continue;
        }
        if (!overwrites) {
            overwrites = possible_overwrites(serial);
        }
        if (std::ranges::none_of(*overwrites,
                                 std::bind_front(overlap, Extent{offset + at, block_size_}))) {
            return false;
        }
    }
    return true;
}

bool WriteJournal::has_block(const Change& change, uint64_t offset, ConstBytes block) const {
    if (change.contents == Contents::zeros) {
        return std::ranges::all_of(block, [](std::byte byte) { return byte == std::byte{0}; });
    }
    const uint64_t index = change.first_checksum + (offset - change.extent.offset) / block_size_;
    return checksums_[index - first_checksum_] == checksum_of(block);
}

// Changes in flight together may land in either order. The latest comes first.
std::vector<WriteJournal::Extent> WriteJournal::possible_overwrites(Serial serial) const {
    const Extent extent = changes_[serial - first_].extent;
    std::vector<Extent> overwrites;
    for (Serial other = end(); other-- > first_;) {
        const Change& change = changes_[other - first_];
        const bool had_ended = change.state != State::in_flight && change.first_to_follow <= serial;
        if (other != serial && !had_ended && overlap(change.extent, extent)) {
            overwrites.push_back(change.extent);
        }
    }
    return overwrites;
}

void WriteJournal::note_seen(Serial serial, Instant at) {
    if (is_unflushed(serial)) {
        changes_[serial - first_].seen_at = at;
    }
}

}  // namespace twinpath::mpio
