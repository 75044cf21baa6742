#pragma once

#include "mpio/disk/fragment.hpp"
#include "mpio/fence/read_back.hpp"
#include "transport/io/events.hpp"

namespace twinpath::mpio {

// Keeps a flush from vouching for writes that the target has lost with its cache.
//
// Twinpath's target names its cache's incarnation at each login. What others say is no guide: some
// never report a power-on, and some report one to each new session. So their unflushed writes are
// kept in a journal. A flush vouches for those that were sent while its own session was there to
// witness them, and the rest are read back.
class CacheWatch : Pinned {
public:
    static constexpr std::string_view kLossNote =
        "the target lost its cache while writes were unflushed; check the data";

    struct Handlers {
        std::function<void(Fragment&, IoStatus)> on_flush_judged;
        std::function<void()> on_room;
    };

    // All that a successor needs.
    struct Record {
        bool needs_flush() const { return writes > flushed || losses.count > losses.reported; }

        uint64_t writes = 0;  // that were acknowledged, and are not durable by themselves
        uint64_t flushed = 0;
        CacheLosses losses;
        std::optional<uint64_t> incarnation;
        WriteJournal::Record journal;
    };

    CacheWatch(Scheduler& scheduler, events::Sink& events, BlockDevice& disk, Record& record,
               uint32_t block_size, Handlers handlers);

    CacheLosses losses() const { return record_.losses; }
    uint64_t losses_known_to(const Request& request) const;
    bool needs_flush() const { return record_.needs_flush(); }
    bool holds_flushes() const { return !held_flushes_.empty(); }
    std::vector<const Request*> own_reads() const { return read_back_.reads_in_flight(); }
    // Until a flush of its own has made room in the journal.
    bool blocks_writes() const { return journal_.is_full(); }

    // For a path that has logged in, or found the disk again.
    void note_arrival(DiskPath& path);

    void note_sent(Fragment& fragment);
    // For a change that was carried out. Returns false if that was overtaken by the news that the
    // cache it went to is lost, so that it must be made again.
    bool note_acknowledged(Fragment& fragment);
    void note_unacknowledged(Fragment& fragment);
    // For a flush that was carried out. on_flush_judged may be called from inside this call.
    void judge_flush(Fragment& fragment);
    // A cache that could not be written may have been dropped, and a later flush then succeeds.
    void note_failed_flush(const Request& request);

private:
    struct OwnFlush final : Request {
        explicit OwnFlush(CacheWatch& watch) : owner(watch) {}
        void on_complete(IoStatus status) override { owner.on_own_flush(status); }

        CacheWatch& owner;
        LossCursor cursor{.is_sticky = true};
        bool is_out = false;
    };

    void note_loss();
    bool tell_client(const Request& flush);
    void judge_held_flushes();
    void on_read_back(IoStatus status);
    void flush_if_due();
    void on_own_flush(IoStatus status);

    Scheduler& scheduler_;
    events::Sink& events_;
    BlockDevice& disk_;
    Handlers handlers_;

    Record& record_;
    uint64_t generation_ = 0;  // rises with each loss, even of a cache that held nothing of ours
    LossCursor own_cursor_;

    WriteJournal journal_;
    ReadBack read_back_;
    IntrusiveList<Fragment> held_flushes_;
    OwnFlush own_flush_{*this};
    Timer own_flush_pause_;
};

}  // namespace twinpath::mpio
