#include "hca_emu/link/packet_pipe.hpp"

namespace twinpath::emu {
namespace {

// Lets the reader start on a long burst before all of it has been written.
constexpr uint64_t kMostUnpublished = 32;

}  // namespace

Result<std::unique_ptr<PacketPipe>> PacketPipe::create(size_t capacity, size_t longest_packet) {
    Result<Doorbell> doorbell = Doorbell::create();
    TWINPATH_TRY(doorbell);
    return std::unique_ptr<PacketPipe>(
        new PacketPipe(capacity, longest_packet, *std::move(doorbell)));
}

PacketPipe::Writer::Writer(Scheduler& scheduler, PacketPipe& pipe)
    : pipe_(pipe), publish_(scheduler, [this] { publish(); }, Deferred::Order::late) {}

bool PacketPipe::Writer::try_write(const Envelope& envelope, std::span<const ConstBytes> pieces) {
    const Label label{envelope, envelope.outbound(pieces).size()};
    assert(label.size <= pipe_.longest_packet_);
    if (pipe_.bytes_.write_available() < sizeof(label) + label.size) {
        return false;
    }
    pipe_.bytes_.push(reinterpret_cast<const std::byte*>(&label), sizeof(label));
    for (const ConstBytes piece : pieces) {
        pipe_.bytes_.push(piece.data(), piece.size());
    }
    if (++written_ - published_ == kMostUnpublished) {
        publish();
    } else {
        publish_.schedule();
    }
    return true;
}

void PacketPipe::Writer::publish() {
    if (std::exchange(published_, written_) == written_) {
        return;
    }
    pipe_.published_ = written_;
    if (pipe_.reader_sleeps_.exchange(false)) {
        pipe_.doorbell_.ring();
    }
}

PacketPipe::Reader::Reader(EventLoop& loop, PacketPipe& pipe, Handler handler)
    : pipe_(pipe),
      handler_(std::move(handler)),
      packet_(pipe.longest_packet_),
      doorbell_(loop, pipe.doorbell_.fd(), [this] { pipe_.doorbell_.silence(); }) {
    SystemLoop::of(loop).add_poller(*this);
}

bool PacketPipe::Reader::has_work() const {
    return !is_paused_ && handled_ != pipe_.published_;
}

void PacketPipe::Reader::poll() {
    for (const uint64_t end = pipe_.published_; handled_ != end; ++handled_) {
        if (!label_) {
            pipe_.bytes_.pop(reinterpret_cast<std::byte*>(&label_.emplace(Label{})), sizeof(Label));
            pipe_.bytes_.pop(packet_.data(), label_->size);
        }
        if (!handler_(label_->envelope, ConstBytes(packet_).first(label_->size))) {
            is_paused_ = true;
            return;
        }
        label_.reset();
    }
}

}  // namespace twinpath::emu
