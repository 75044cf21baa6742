#include "mpio/fence/read_back.hpp"

namespace twinpath::mpio {
namespace {

constexpr size_t kReaders = 16;
constexpr uint64_t kLongestRead = 128 * kKiB;

}  // namespace

ReadBack::ReadBack(const Scheduler& scheduler, BlockDevice& disk, WriteJournal& journal,
                   Handler on_done)
    : scheduler_(scheduler), disk_(disk), journal_(journal), on_done_(std::move(on_done)) {}

void ReadBack::start(uint64_t count, Instant since) {
    next_ = 0;
    count_ = count;
    since_ = since;
    status_ = IoStatus::ok;
    while (readers_.size() < kReaders) {
        readers_.emplace_back(*this);
    }
    busy_readers_ =
        std::ranges::count_if(readers_, [this](Reader& reader) { return take_next_write(reader); });
    assert(is_running());
}

std::vector<const Request*> ReadBack::reads_in_flight() const {
    std::vector<const Request*> reads;
    for (const Reader& reader : readers_) {
        if (reader.is_out) {
            reads.push_back(&reader);
        }
    }
    return reads;
}

bool ReadBack::take_next_write(Reader& reader) {
    const std::optional<WriteJournal::Serial> serial = journal_.next_unseen(next_, count_, since_);
    if (!serial) {
        return false;
    }
    next_ = *serial + 1;
    reader.serial = *serial;
    reader.began = scheduler_.now();
    const WriteJournal::Extent extent = *journal_.extent_of(*serial);
    read_from(reader, extent.offset, extent.offset + extent.length);
    return true;
}

void ReadBack::read_from(Reader& reader, uint64_t offset, uint64_t end) {
    reader.offset = offset;
    reader.length = std::min(end - offset, kLongestRead);
    reader.data.resize(reader.length);
    reader.buffer = reader.data.data();
    reader.is_out = true;
    disk_.submit(reader);
}

void ReadBack::on_read(Reader& reader, IoStatus status) {
    reader.is_out = false;
    if (status == IoStatus::ok && !journal_.matches(reader.serial, reader.offset, reader.data)) {
        status = IoStatus::device_error;
    }
    if (status_ == IoStatus::ok) {
        status_ = status;
    }
    if (status_ == IoStatus::ok) {
        const std::optional<WriteJournal::Extent> extent = journal_.extent_of(reader.serial);
        const uint64_t reached = reader.offset + reader.length;
        if (extent && reached < extent->offset + extent->length) {
            return read_from(reader, reached, extent->offset + extent->length);
        }
        journal_.note_seen(reader.serial, reader.began);
        if (take_next_write(reader)) {
            return;
        }
    }
    if (--busy_readers_ == 0) {
        on_done_(status_);
    }
}

}  // namespace twinpath::mpio
