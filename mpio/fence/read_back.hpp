#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "mpio/disk/block_device.hpp"
#include "mpio/fence/write_journal.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::mpio {

// Reads a journal's writes back from the disk, to see whether the target still has them.
class ReadBack : Pinned {
public:
    // device_error if a write is gone. Any other failure leaves the question open.
    using Handler = std::function<void(IoStatus)>;

    ReadBack(const Scheduler& scheduler, BlockDevice& disk, WriteJournal& journal, Handler on_done);

    bool is_running() const { return busy_readers_ > 0; }
    // For the writes that WriteJournal::next_unseen() gives, of which there must be one.
    void start(uint64_t count, Instant since);
    std::vector<const Request*> reads_in_flight() const;

private:
    struct Reader final : Request {
        explicit Reader(ReadBack& read_back) : owner(read_back) {}
        void on_complete(IoStatus status) override { owner.on_read(*this, status); }

        ReadBack& owner;
        WriteJournal::Serial serial = 0;
        Instant began;
        bool is_out = false;
        std::vector<std::byte> data;
    };

    bool take_next_write(Reader& reader);
    void read_from(Reader& reader, uint64_t offset, uint64_t end);
    void on_read(Reader& reader, IoStatus status);

    const Scheduler& scheduler_;
    BlockDevice& disk_;
    WriteJournal& journal_;
    Handler on_done_;
    std::deque<Reader> readers_;
    size_t busy_readers_ = 0;
    WriteJournal::Serial next_ = 0;
    uint64_t count_ = 0;
    Instant since_;
    IoStatus status_ = IoStatus::ok;
};

}  // namespace twinpath::mpio
