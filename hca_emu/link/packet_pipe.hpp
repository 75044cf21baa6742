#pragma once

#include <atomic>
#include <boost/lockfree/spsc_queue.hpp>

#include "hca_emu/link/envelope.hpp"
#include "transport/io/doorbell.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::emu {

// Carries packets from one thread's loop to another's. It takes no lock, and makes a system call
// only to wake a reader that sleeps.
class PacketPipe : Pinned {
    // Goes before each packet.
    struct Label {
        Envelope envelope;
        size_t size = 0;
    };

public:
    // Made, used and destroyed on the thread that writes.
    class Writer : Pinned {
    public:
        Writer(Scheduler& scheduler, PacketPipe& pipe);
        ~Writer() { publish(); }

        // The reader sees the packets of one pass together. Returns false if there is no room.
        bool try_write(const Envelope& envelope, std::span<const ConstBytes> pieces);

    private:
        void publish();

        PacketPipe& pipe_;
        uint64_t written_ = 0;
        uint64_t published_ = 0;
        Deferred publish_;
    };

    // Made, used and destroyed on the thread that reads.
    class Reader final : Poller {
    public:
        // If the handler returns false, it gets the same packet again after resume().
        using Handler = std::function<bool(const Envelope& envelope, ConstBytes packet)>;

        Reader(EventLoop& loop, PacketPipe& pipe, Handler handler);

        void resume() { is_paused_ = false; }
        void poll() override;

    private:
        bool has_work() const override;
        void set_sleeping(bool sleeping) override { pipe_.reader_sleeps_ = sleeping; }

        PacketPipe& pipe_;
        Handler handler_;
        uint64_t handled_ = 0;
        bool is_paused_ = false;
        std::optional<Label> label_;  // of the packet that is at hand
        std::vector<std::byte> packet_;
        ReadableWatcher doorbell_;
    };

    static Result<std::unique_ptr<PacketPipe>> create(size_t capacity, size_t longest_packet);

private:
    PacketPipe(size_t capacity, size_t longest_packet, Doorbell doorbell)
        : bytes_(capacity), longest_packet_(longest_packet), doorbell_(std::move(doorbell)) {}

    boost::lockfree::spsc_queue<std::byte> bytes_;
    size_t longest_packet_;
    Doorbell doorbell_;
    // Each side sets its own before it looks at the other's, so no wake-up is missed.
    std::atomic<uint64_t> published_ = 0;
    std::atomic<bool> reader_sleeps_ = false;
};

}  // namespace twinpath::emu
