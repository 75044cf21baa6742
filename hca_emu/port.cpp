#include "hca_emu/port.hpp"

#include "hca_emu/limits.hpp"

namespace twinpath::emu {
namespace {

// As many as one segmented UDP send takes.
constexpr int kPacketsPerTurn = 64;

}  // namespace

void Sender::wake() {
    if (!is_linked()) {
        (kind_ == Kind::data ? port_.data_senders_ : port_.ack_senders_).push_back(*this);
    }
    port_.transmit_.schedule();
}

Port::Port(Scheduler& scheduler, std::unique_ptr<Link> link, Counters& counters)
    : link_(std::move(link)),
      counters_(counters),
      transmit_(scheduler, [this] { transmit(); }, Deferred::Order::late) {
    pieces_.reserve(kMaxSegments + 2);
}

verbs::Mtu Port::active_mtu() const {
    const Result<verbs::Mtu> mtu = link_->route_mtu(link_->address());
    return mtu ? *mtu : verbs::Mtu::b256;
}

bool Port::send(const IpAddress& destination, const wire::Headers& headers, Pieces payload) {
    size_t size = 0;
    pieces_.resize(1);
    for (const Bytes piece : payload) {
        pieces_.emplace_back(piece);
        size += piece.size();
    }
    wire::HeaderBuffer buffer;
    pieces_.front() = wire::encode(headers, size, buffer);
    if (const ConstBytes padding = wire::padding_for(size); !padding.empty()) {
        pieces_.push_back(padding);
    }
    if (!link_->try_send(
            {.destination = destination, .pieces = pieces_, .may_bundle = headers.may_bundle})) {
        return false;
    }
    ++counters_.packets_sent;
    return true;
}

void Port::transmit() {
    // Data that keeps the link full must not starve the acknowledgements.
    if (was_blocked_ && !serve(ack_senders_)) {
        return;
    }
    was_blocked_ = !serve(data_senders_) || !serve(ack_senders_);
}

// Returns false if the link filled up.
bool Port::serve(IntrusiveList<Sender>& senders) {
    while (!senders.empty()) {
        Sender& sender = take_front(senders);
        SendOutcome outcome = SendOutcome::more;
        for (int sent = 0; sent < kPacketsPerTurn && outcome == SendOutcome::more; ++sent) {
            outcome = sender.send_one_();
        }
        if (outcome != SendOutcome::idle && !sender.is_linked()) {
            senders.push_back(sender);
        }
        if (outcome == SendOutcome::blocked) {
            return false;
        }
    }
    return true;
}

}  // namespace twinpath::emu
