#include "hca_emu/link/roce_sender.hpp"

#include <netinet/udp.h>

#include <cerrno>
#include <climits>

#include "hca_emu/link/bundle.hpp"

namespace twinpath::emu {
namespace {

// Fits one IP packet, and with its link header stays below a device's usual limit of 64 KiB.
constexpr size_t kLongestBatch = 65000;
// Small enough to stay in the cache, and to let the peer start on a long message early.
constexpr size_t kStagingSize = 2 * kLongestBatch;
constexpr size_t kMaxBatches = 128;
constexpr size_t kMaxBatchesAfterSplit = kMaxBatches + kMaxSegments;
constexpr size_t kMaxUnsegmentedDestinations = 64;

// A bundle's datagrams are no larger than its largest packet, or than any route must take.
constexpr uint16_t kLeastSliceSize = to_underlying(verbs::Mtu::b256) + kShortestRocePacket;

// A longer one costs more to copy into a bundle and out again than to send by itself.
constexpr size_t kLongestBundledBatch = 20 * kKiB;

// EIO: the device has no checksum offload, or the route uses IPsec. The others can also mean that
// the segments exceed the MTU, and a shorter last one may still fit.
bool may_pass_singly(int error_number) {
    return error_number == EIO || error_number == EINVAL || error_number == EMSGSIZE;
}

// There must be room after the message's other options.
template <typename Value>
void append_option(msghdr& message, int level, int type, const Value& value) {
    std::byte* end = static_cast<std::byte*>(message.msg_control) + message.msg_controllen;
    const cmsghdr header{
        .cmsg_len = CMSG_LEN(sizeof(value)), .cmsg_level = level, .cmsg_type = type};
    std::memcpy(end, &header, sizeof(header));
    std::memcpy(end + CMSG_LEN(0), &value, sizeof(value));
    message.msg_controllen += CMSG_SPACE(sizeof(value));
}

}  // namespace

Bytes RoceSender::Batch::segment(size_t index) const {
    const Bytes rest = bytes.subspan(index * segment_size);
    return rest.first(std::min<size_t>(segment_size, rest.size()));
}

RoceSender::RoceSender(const RoceSocket& socket, LinkCounters& counters, CaptureFile* capture)
    : socket_(socket),
      counters_(counters),
      capture_(capture),
      buffer_(kStagingSize),
      bundles_(kStagingSize),
      messages_(kMaxBatchesAfterSplit),
      message_parts_(kMaxBatchesAfterSplit) {
    batches_.reserve(kMaxBatchesAfterSplit);
    unsegmented_destinations_.reserve(kMaxUnsegmentedDestinations);
}

bool RoceSender::try_queue(const OutboundPacket& packet) {
    const size_t packet_size = packet.size();
    if (packet_size < kShortestRocePacket || packet_size > kLongestRocePacket ||
        packet.destination.is_v4() != socket_.address().is_v4()) {
        ++counters_.send_errors;
        return true;
    }
    const auto size = static_cast<uint16_t>(packet_size + kIcrcSize);
    if (!extends_last_batch(packet.destination, size)) {
        if (batches_.size() >= kMaxBatches || buffer_used_ + kLongestBatch > buffer_.size()) {
            return false;
        }
        batches_.push_back({.destination = packet.destination,
                            .bytes = Bytes(buffer_).subspan(buffer_used_, 0),
                            .segment_size = size,
                            .may_grow = can_segment(packet.destination),
                            .may_bundle = can_segment(packet.destination)});
    }
    Batch& batch = batches_.back();
    const Bytes payload = Bytes(buffer_).subspan(buffer_used_, size);
    seal_packet(datagram_for(packet.destination, batch.segments), packet.pieces, payload);
    if (const std::optional<size_t> bit = packet.damaged_bit) [[unlikely]] {
        payload[*bit / CHAR_BIT % size] ^= std::byte{1} << (*bit % CHAR_BIT);
    }
    buffer_used_ += size;
    batch.bytes = {batch.bytes.data(), batch.bytes.size() + size};
    ++batch.segments;
    ++batch.packets;
    batch.packet_bytes += packet_size;
    batch.may_bundle &= packet.may_bundle && capture_ == nullptr;
    batch.may_grow &= size == batch.segment_size && batch.segments < kMaxSegments;
    return true;
}

bool RoceSender::flush() {
    bundle_batches();
    while (!batches_.empty()) {
        for (size_t index = 0; index < batches_.size(); ++index) {
            prepare_message(index);
        }
        // It stops at a message that fails, and tells why when that one comes first.
        const int sent = sendmmsg(socket_.fd(), messages_.data(),
                                  static_cast<unsigned>(batches_.size()), MSG_DONTWAIT);
        if (sent < 0 && errno == EAGAIN) {
            return false;
        }
        if (sent < 0) {
            handle_failure_of_first(errno);
            continue;
        }
        for (const Batch& batch : std::span(batches_).first(sent)) {
            note_sent(batch);
        }
        batches_.erase(batches_.begin(), batches_.begin() + sent);
    }
    buffer_used_ = bundles_used_ = 0;
    return true;
}

bool RoceSender::extends_last_batch(const IpAddress& destination, size_t size) const {
    if (batches_.empty()) {
        return false;
    }
    const Batch& last = batches_.back();
    return last.may_grow && size <= last.segment_size &&
           last.bytes.size() + size <= kLongestBatch && last.destination == destination;
}

bool RoceSender::can_segment(const IpAddress& destination) const {
    return std::ranges::find(unsegmented_destinations_, destination) ==
           unsegmented_destinations_.end();
}

Datagram RoceSender::datagram_for(const IpAddress& destination, uint16_t segment) const {
    return {{socket_.address(), kRoceUdpPort},
            {destination, kRoceUdpPort},
            segment,
            socket_.traffic_class()};
}

void RoceSender::bundle_batches() {
    size_t kept = 0;
    for (size_t next = 0; next < batches_.size(); ++kept) {
        Batch batch = batches_[next];
        next += std::max<size_t>(make_bundle(std::span(batches_).subspan(next), batch), 1);
        batches_[kept] = batch;
    }
    batches_.resize(kept);
}

size_t RoceSender::make_bundle(std::span<const Batch> batches, Batch& bundle) {
    const Bytes room = Bytes(bundles_).subspan(bundles_used_);
    Batch made{.destination = batches.front().destination,
               .segment_size = kLeastSliceSize,
               .is_bundle = true};
    size_t count = 0;
    size_t total = 0;
    for (const Batch& batch : batches) {
        const uint16_t datagram_size = std::max(made.segment_size, batch.segment_size);
        const size_t with_it = total + sizeof(bundle::RunHeader) + batch.bytes.size();
        const size_t datagrams = bundle::datagrams_for(with_it, datagram_size);
        if (!batch.may_bundle || batch.bytes.size() > kLongestBundledBatch ||
            batch.destination != made.destination || datagrams > kMaxSegments ||
            with_it + datagrams * sizeof(bundle::SliceHeader) >
                std::min(kLongestBatch, room.size())) {
            break;
        }
        ++count;
        total = with_it;
        made.segment_size = datagram_size;
        made.segments = static_cast<uint16_t>(datagrams);
        made.packets += batch.packets;
        made.packet_bytes += batch.packet_bytes;
    }
    if (count < 2) {
        return 0;
    }
    bundle::Packer packer(room, ++bundles_made_, static_cast<uint16_t>(total), made.segment_size);
    for (const Batch& batch : batches.first(count)) {
        packer.add({batch.bytes, batch.segment_size});
    }
    made.bytes = packer.datagrams();
    bundles_used_ += made.bytes.size();
    bundle = made;
    return count;
}

void RoceSender::prepare_message(size_t index) {
    const Batch& batch = batches_[index];
    MessageParts& parts = message_parts_[index];
    parts.name = Endpoint{batch.destination, kRoceUdpPort}.to_socket_address();
    parts.data = {batch.bytes.data(), batch.bytes.size()};
    msghdr& message = messages_[index].msg_hdr;
    message = {.msg_name = parts.name.get(),
               .msg_namelen = parts.name.length,
               .msg_iov = &parts.data,
               .msg_iovlen = 1,
               .msg_control = parts.control.data()};
    if (batch.segments > 1) {
        append_option(message, IPPROTO_UDP, UDP_SEGMENT, batch.segment_size);
    }
    if (interface_ != nullptr && *interface_ && (*interface_)->must_be_named_for(batch.destination))
        [[unlikely]] {
        name_interface(message, (*interface_)->index);
    }
}

// Binding the socket to the interface would also drop what a peer's ARP sends to the other one.
void RoceSender::name_interface(msghdr& message, unsigned index) const {
    const IpAddress& source = socket_.address();
    if (source.is_v4()) {
        const in_pktinfo way{.ipi_ifindex = static_cast<int>(index),
                             .ipi_spec_dst = {htonl(source.v4())}};
        append_option(message, IPPROTO_IP, IP_PKTINFO, way);
    } else {
        in6_pktinfo way{.ipi6_ifindex = index};
        std::memcpy(&way.ipi6_addr, source.gid.data(), sizeof(way.ipi6_addr));
        append_option(message, IPPROTO_IPV6, IPV6_PKTINFO, way);
    }
}

void RoceSender::note_sent(const Batch& batch) {
    ++batches_sent_;
    counters_.packets_sent += batch.packets;
    counters_.bytes_sent += batch.packet_bytes;
    bundles_sent_ += batch.is_bundle ? 1 : 0;
    if (batch.was_refused_whole && can_segment(batch.destination)) [[unlikely]] {
        if (unsegmented_destinations_.size() == kMaxUnsegmentedDestinations) {
            unsegmented_destinations_.erase(unsegmented_destinations_.begin());
        }
        unsegmented_destinations_.push_back(batch.destination);
    }
    if (capture_ != nullptr) [[unlikely]] {
        for (uint16_t index = 0; index < batch.segments; ++index) {
            capture_->record(datagram_for(batch.destination, index), batch.segment(index));
        }
    }
}

void RoceSender::handle_failure_of_first(int error_number) {
    const uint16_t segments = batches_.front().segments;
    if (segments > 1 && may_pass_singly(error_number)) {
        split_first();
        return;
    }
    counters_.send_errors += batches_.front().packets;
    batches_.erase(batches_.begin());
}

void RoceSender::split_first() {
    const Batch whole = batches_.front();
    batches_.insert(batches_.begin(), whole.segments - 1, Batch{});
    for (uint16_t index = 0; index < whole.segments; ++index) {
        const Bytes payload = whole.segment(index);
        Batch& single = batches_[index];
        single = {.destination = whole.destination,
                  .bytes = payload,
                  .segment_size = static_cast<uint16_t>(payload.size()),
                  .segments = 1,
                  .was_refused_whole = index == 0};
        if (whole.is_bundle) {
            single.packets = index == 0 ? whole.packets : 0;
            single.packet_bytes = index == 0 ? whole.packet_bytes : 0;
            continue;
        }
        const ConstBytes packet = payload.first(payload.size() - kIcrcSize);
        single.packets = 1;
        single.packet_bytes = packet.size();
        // Alone, each has ID 0. Applying only the difference keeps injected damage detectable.
        const uint32_t difference = compute_icrc(datagram_for(whole.destination, index), packet) ^
                                    compute_icrc(datagram_for(whole.destination, 0), packet);
        store_icrc(payload, load_icrc(payload) ^ difference);
    }
}

}  // namespace twinpath::emu
