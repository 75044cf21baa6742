#include "hca_emu/datagram_service.hpp"

#include "hca_emu/limits.hpp"
#include "hca_emu/wire/ip_headers.hpp"

namespace twinpath::emu {
namespace {

using verbs::WorkStatus;

static_assert(sizeof(Ipv6Header) == verbs::kGlobalRouteHeaderSize);

using RouteHeader = std::array<std::byte, verbs::kGlobalRouteHeaderSize>;

// The link keeps the real IP header to itself, so this one has only its addresses and length.
RouteHeader route_header(const IpAddress& source, const IpAddress& destination, size_t size) {
    RouteHeader bytes{};
    const Datagram datagram{{source}, {destination}};
    if (source.is_v4()) {
        Ipv4Header header = Ipv4Header::around(datagram, size);
        header.checksum = internet_checksum({bytes_of(header)});
        store(bytes, bytes.size() - sizeof(header), header);
    } else {
        store(bytes, 0, Ipv6Header::around(datagram, size));
    }
    return bytes;
}

}  // namespace

DatagramService::DatagramService(WorkQueues& queues, verbs::QKey queue_key)
    : queues_(queues),
      engine_(queues.engine()),
      queue_key_(queue_key),
      mtu_(engine_.port.active_mtu()),
      sender_(engine_.port, Sender::Kind::data, [this] { return send_one(); }) {}

Result<void> DatagramService::check(const verbs::SendRequest& request) const {
    if (request.destination == nullptr) {
        return Error{Errc::invalid_argument, "the datagram has no destination; give it one"};
    }
    TWINPATH_TRY(check_range("the destination's QP number",
                             to_underlying(request.destination->queue_pair), 1, kMaxQpNumber));
    return check_range("the length of the datagram", total_length(request.segments), 0,
                       to_underlying(mtu_));
}

SendOutcome DatagramService::send_one() {
    if (queues_.sends().empty()) {
        return SendOutcome::idle;
    }
    SendWork& work = queues_.sends().front();
    const std::optional<Pieces> payload = queues_.payload_of(work, 0, work.length);
    if (!payload) {
        queues_.complete_oldest_send(WorkStatus::local_protection_error);
        queues_.control().move_to_error();
        return SendOutcome::idle;
    }
    const bool has_immediate = work.opcode == verbs::Opcode::send_with_immediate;
    const wire::Headers headers{
        .operation = wire::Operation::datagram,
        .extra = has_immediate ? wire::Extra::immediate : wire::Extra::none,
        .solicited = work.flags.has(verbs::WorkFlag::solicited),
        .destination = work.destination.queue_pair,
        .psn = next_psn_,
        .datagram = {.queue_key = to_underlying(work.destination.queue_key),
                     .source = to_underlying(queues_.number())},
        .extra_value = work.immediate,
    };
    if (!engine_.port.send(work.destination.address, headers, *payload)) {
        return SendOutcome::blocked;
    }
    next_psn_ = next_psn_ + 1;
    queues_.complete_oldest_send(WorkStatus::success);
    return SendOutcome::more;
}

void DatagramService::on_datagram(const IpAddress& source, const wire::Packet& packet,
                                  size_t size) {
    if (verbs::QKey{packet.datagram.queue_key.get()} != queue_key_) {
        ++engine_.counters.dropped_bad_queue_key;
        return;
    }
    if (!queues_.begin_receive()) {
        ++engine_.counters.dropped_datagrams;
        return;
    }
    verbs::Completion completion{
        .status = queues_.fill_receive(verbs::kGlobalRouteHeaderSize, packet.payload),
        .opcode = verbs::Opcode::receive,
        .length = static_cast<uint32_t>(verbs::kGlobalRouteHeaderSize + packet.payload.size()),
        .source_queue_pair = verbs::QpNumber{packet.datagram.source.get()},
    };
    if (completion.status == WorkStatus::success) {
        completion.status =
            queues_.fill_receive(0, route_header(source, engine_.port.link().address(), size));
    }
    if (packet.extra == wire::Extra::immediate) {
        completion.immediate = packet.extra_value.get();
    }
    queues_.complete_receive(completion, packet.solicited);
    // Anybody can send a datagram that is too long, so that costs only the one receive.
    if (completion.status == WorkStatus::local_protection_error) {
        queues_.control().move_to_error();
    }
}

}  // namespace twinpath::emu
