#include "mpio/fence/write_journal.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <cassert>
#include <functional>

namespace twinpath::mpio {
namespace {

uint32_t checksum_of(ConstBytes block) {
    return crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(block.data()), block.size());
}

bool overlap(WriteJournal::Extent first, WriteJournal::Extent second) {
    return first.offset < second.offset + second.length &&
           second.offset < first.offset + first.length;
}

}  // namespace

WriteJournal::WriteJournal(Record& record, uint32_t block_size)
    : record_(record), block_size_(block_size), first_unsettled_(first()) {
    for (Serial serial = first(); serial < end(); ++serial) {
        Change& change = change_at(serial);
        if (change.state == State::in_flight) {
            change.first_to_follow = end();
            keep_stores_in_order();
            change.state = State::settled;
        }
        change.seen_at = Duration::min();
        unflushed_ += change.state == State::unflushed ? 1 : 0;
        bytes_ += checked_bytes(change);
        next_checksum_ =
            change.first_checksum +
            (change.contents == Contents::data ? change.extent.length / block_size_ : 0);
    }
    drop_settled();
}

uint32_t& WriteJournal::checksum_at(uint64_t index) const {
    return record_.checksums_[index % record_.checksums_.size()];
}

uint64_t WriteJournal::checked_bytes(const Change& change) {
    return change.contents == Contents::unchecked ? 0 : change.extent.length;
}

bool WriteJournal::wants_flush() const {
    return unflushed_ > 0 && (2 * size() >= kMaxChanges || 2 * bytes_ >= kMaxBytes);
}

WriteJournal::Serial WriteJournal::note_sent(Extent extent, Contents contents, ConstBytes data,
                                             Instant now) {
    assert(!is_full() && (contents != Contents::data || extent.length <= kMaxChangeSize));
    Change& change = change_at(end());
    change = {.extent = extent,
              .contents = contents,
              .state = State::in_flight,
              .first_checksum = next_checksum_,
              .seen_at = now.time_since_epoch()};
    bytes_ += checked_bytes(change);
    for (size_t at = 0; contents == Contents::data && at < extent.length; at += block_size_) {
        checksum_at(next_checksum_++) = checksum_of(data.subspan(at, block_size_));
    }
    keep_stores_in_order();
    return record_.end_++;
}

void WriteJournal::note_acknowledged(Serial serial, uint64_t count) {
    Change& change = change_at(serial);
    if (change.contents == Contents::unchecked) {
        return note_failed(serial);
    }
    change.count = count;
    change.first_to_follow = end();
    keep_stores_in_order();
    change.state = State::unflushed;
    ++unflushed_;
}

void WriteJournal::note_failed(Serial serial) {
    Change& change = change_at(serial);
    change.first_to_follow = end();
    keep_stores_in_order();
    change.state = State::settled;
    drop_settled();
}

void WriteJournal::retire(uint64_t count) {
    for (Serial serial = first(); serial < end(); ++serial) {
        Change& change = change_at(serial);
        if (change.state == State::unflushed && change.count <= count) {
            change.state = State::settled;
            --unflushed_;
        }
    }
    drop_settled();
}

// A settled change stays while it could explain what is found in place of an unsettled one.
void WriteJournal::drop_settled() {
    keep_stores_in_order();
    while (first_unsettled_ < end() && change_at(first_unsettled_).state == State::settled) {
        ++first_unsettled_;
    }
    while (first() < first_unsettled_ && change_at(first()).first_to_follow <= first_unsettled_) {
        bytes_ -= checked_bytes(change_at(first()));
        ++record_.first_;
    }
    keep_stores_in_order();
}

bool WriteJournal::is_unflushed(Serial serial) const {
    return serial >= first() && change_at(serial).state == State::unflushed;
}

std::optional<WriteJournal::Serial> WriteJournal::next_unseen(Serial from, uint64_t count,
                                                              Instant since) const {
    for (Serial serial = std::max(from, first()); serial < end(); ++serial) {
        const Change& change = change_at(serial);
        if (is_unflushed(serial) && change.count <= count &&
            change.seen_at < since.time_since_epoch()) {
            return serial;
        }
    }
    return std::nullopt;
}

std::optional<WriteJournal::Extent> WriteJournal::extent_of(Serial serial) const {
    return is_unflushed(serial) ? std::optional(change_at(serial).extent) : std::nullopt;
}

bool WriteJournal::matches(Serial serial, uint64_t offset, ConstBytes found) const {
    if (!is_unflushed(serial)) {
        return true;
    }
    std::optional<std::vector<Extent>> overwrites;
    for (size_t at = 0; at < found.size(); at += block_size_) {
        if (has_block(change_at(serial), offset + at, found.subspan(at, block_size_))) {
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
    return checksum_at(index) == checksum_of(block);
}

// Changes in flight together may land in either order. The latest comes first.
std::vector<WriteJournal::Extent> WriteJournal::possible_overwrites(Serial serial) const {
    const Extent extent = change_at(serial).extent;
    std::vector<Extent> overwrites;
    for (Serial other = end(); other-- > first();) {
        const Change& change = change_at(other);
        const bool had_ended = change.state != State::in_flight && change.first_to_follow <= serial;
        if (other != serial && !had_ended && overlap(change.extent, extent)) {
            overwrites.push_back(change.extent);
        }
    }
    return overwrites;
}

void WriteJournal::note_seen(Serial serial, Instant at) {
    if (is_unflushed(serial)) {
        change_at(serial).seen_at = at.time_since_epoch();
    }
}

}  // namespace twinpath::mpio
