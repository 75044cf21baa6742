// RoCE packets and SRP messages, one at a time. What parses must survive encoding.

#include "hca_emu/link/bundle.hpp"
#include "hca_emu/wire/icrc.hpp"
#include "hca_emu/wire/packet.hpp"
#include "test/fuzz/fuzzer.hpp"
#include "transport/srp/information_units.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::fuzz {
namespace {

namespace wire = emu::wire;

Buffer encode_packet(const wire::Packet& packet) {
    wire::HeaderBuffer headers;
    return join({wire::encode(packet, packet.payload.size(), headers), packet.payload,
                 wire::padding_for(packet.payload.size())});
}

void check_icrc(ConstBytes input) {
    if (input.size() < emu::kShortestRocePacket + emu::kIcrcSize) {
        return;
    }
    emu::Datagram datagram{.source = {IpAddress::from_v4(1), 49152},
                           .destination = {IpAddress::from_v4(2), emu::kRoceUdpPort}};
    const ConstBytes packet = input.first(input.size() - emu::kIcrcSize);
    if (const std::optional<uint16_t> id = emu::verify_icrc(datagram, input)) {
        datagram.ipv4_id = *id;
        check(emu::compute_icrc(datagram, packet) == emu::load_icrc(input), "a solved ID fits");
    }
    emu::Datagram sent = datagram;
    sent.ipv4_id = load<Be16>(input, packet.size())->get();
    Buffer sealed = join({input});
    emu::store_icrc(sealed, emu::compute_icrc(sent, packet));
    check(emu::verify_icrc(datagram, sealed) == sent.ipv4_id, "the sender's ID is solved for");
}

void run_roce(ConstBytes input) {
    check_icrc(input);
    wire::Packet packet;
    if (wire::parse(input, packet) != wire::Defect::none) {
        return;
    }
    const Buffer encoded = encode_packet(packet);
    constexpr size_t kBase = sizeof(wire::BaseHeader);
    const size_t end = encoded.size() - wire::padding_for(packet.payload.size()).size();
    check(encoded.size() == input.size() && encoded[0] == input[0], "size and opcode are kept");
    const bool rest_is_reserved = packet.operation == wire::Operation::congestion_notification;
    check(rest_is_reserved || std::ranges::equal(ConstBytes(encoded).first(end).subspan(kBase),
                                                 input.first(end).subspan(kBase)),
          "the further headers and the payload are kept");
    wire::Packet again;
    check(wire::parse(encoded, again) == wire::Defect::none && again.psn == packet.psn &&
              again.destination == packet.destination && again.solicited == packet.solicited &&
              again.ack_request == packet.ack_request,
          "the base header is kept");
}

// Datagrams, each after a byte for its peer and one for its size.
void run_bundle(ConstBytes input) {
    emu::bundle::Joiner joiner;
    Reader reader(input);
    while (const std::optional<std::array<uint8_t, 2>> prefix =
               reader.take<std::array<uint8_t, 2>>()) {
        const ConstBytes datagram = reader.take_bytes(prefix->back());
        const auto whole = emu::bundle::is_slice(datagram)
                               ? joiner.add(IpAddress::from_v4(prefix->front()), datagram, 0)
                               : std::nullopt;
        ConstBytes rest = whole ? whole->bytes : ConstBytes();
        check(!whole || rest.size() == load<emu::bundle::SliceHeader>(datagram)->total.get(),
              "a bundle has the size that its slices give");
        while (const std::optional<emu::bundle::Run> run = emu::bundle::take_run(rest)) {
            check(run->packet_size > 0 && join({run->bytes}).size() < input.size(),
                  "a run lies within what was received");
        }
    }
}

Seeds bundle_seeds() {
    constexpr uint8_t kDatagramSize = 32;
    Buffer room(size_t{2} * kDatagramSize);
    const Buffer packets(room.size() - 2 * sizeof(emu::bundle::SliceHeader) -
                         sizeof(emu::bundle::RunHeader));
    emu::bundle::Packer(room, 1,
                        static_cast<uint16_t>(packets.size() + sizeof(emu::bundle::RunHeader)),
                        kDatagramSize)
        .add({packets, 16});
    const std::array<uint8_t, 2> prefix{1, kDatagramSize};
    return {join({bytes_of(prefix), ConstBytes(room).first(kDatagramSize), bytes_of(prefix),
                  ConstBytes(room).last(kDatagramSize)})};
}

Seeds roce_seeds() {
    Seeds seeds;
    for (uint8_t kind = 0; kind <= to_underlying(wire::Operation::congestion_notification);
         ++kind) {
        wire::Packet packet;
        packet.operation = wire::Operation{kind};
        seeds.push_back(encode_packet(packet));
    }
    return seeds;
}

template <typename Message>
Buffer encode_iu(const Message& message, size_t room = kKiB) {
    Buffer iu(room);
    iu.resize(srp::encode(message, iu));
    return iu;
}

// Reserved fields are lost the first time, and nothing the second.
template <typename Variant, typename Parse>
void check_round_trip(const std::optional<Variant>& parsed, size_t size, const Parse& parse) {
    const auto check_message = [&]<typename Message>(const Message& message) {
        if constexpr (requires { srp::encode(message, Bytes{}); }) {
            const Buffer encoded = encode_iu(message, size + srp::kImmediateOffset);
            const std::optional<Variant> again = parse(encoded);
            check(again && std::holds_alternative<Message>(*again), "an encoded message parses");
            check(encode_iu(std::get<Message>(*again), size + srp::kImmediateOffset) == encoded,
                  "it encodes the same");
        }
    };
    if (parsed) {
        std::visit(check_message, *parsed);
    }
}

template <typename Parse>
void check_login_round_trip(ConstBytes input, const Parse& parse) {
    if (const auto message = parse(input)) {
        const Buffer encoded = srp::encode(*message);
        const auto again = parse(encoded);
        check(again && again->tag == message->tag && srp::encode(*again) == encoded,
              "a login message survives encoding");
    }
}

void run_srp(ConstBytes input) {
    const auto parse_request = [](ConstBytes iu) {
        return srp::parse_initiator_iu(iu, srp::kImmediateOffset);
    };
    check_round_trip(parse_request(input), input.size(), parse_request);
    // Other initiators choose other offsets for immediate data.
    const uint8_t offset = load<uint8_t>(input, 1).value_or(0);
    check_round_trip(srp::parse_initiator_iu(input, offset), input.size(), parse_request);
    check_round_trip(srp::parse_target_iu(input), input.size(), srp::parse_target_iu);
    check_login_round_trip(input, srp::parse_login_request);
    check_login_round_trip(input, srp::parse_login_response);
    check_login_round_trip(input, srp::parse_login_reject);
    if (const auto reject = srp::parse_login_reject(input)) {
        check(!srp::explain(*reject, {}).empty(), "a rejection is explained");
    }
}

Seeds srp_seeds() {
    const std::array<srp::Descriptor, 2> descriptors{{{0x1000, 7, 512}, {0x2000, 7, 512}}};
    const ConstBytes data = text_bytes("some data or sense");
    const auto command = [](const srp::DataBuffer& buffer) {
        return encode_iu(srp::Command{.data = buffer});
    };
    return {command({}),
            command({.direction = srp::DataDirection::from_target,
                     .format = srp::DataFormat::direct,
                     .descriptors = std::span(descriptors).first(1)}),
            command({.direction = srp::DataDirection::to_target,
                     .format = srp::DataFormat::indirect,
                     .length = 1024,
                     .descriptors = descriptors,
                     .table = {0x3000, 7, sizeof(descriptors)}}),
            command({.direction = srp::DataDirection::to_target,
                     .format = srp::DataFormat::immediate,
                     .length = static_cast<uint32_t>(data.size()),
                     .immediate = data}),
            encode_iu(srp::TaskManagement{}),
            encode_iu(srp::CreditResponse{}),
            encode_iu(srp::AsyncEventResponse{}),
            encode_iu(srp::Response{.code = srp::ResponseCode::done, .sense = data}),
            encode_iu(srp::CreditRequest{}),
            encode_iu(srp::AsyncEventRequest{.sense = data}),
            encode_iu(srp::TargetLogout{}),
            srp::encode(srp::LoginRequest{.immediate_offset = srp::kImmediateOffset}),
            srp::encode(srp::LoginResponse{.fencing = srp::FencingSupport{1}}),
            srp::encode(srp::LoginReject{.latest_epoch = srp::Epoch{2}})};
}

}  // namespace

std::vector<Fuzzer> message_fuzzers() {
    return {{"roce", run_roce, roce_seeds},
            {"bundle", run_bundle, bundle_seeds},
            {"srp", run_srp, srp_seeds}};
}

}  // namespace twinpath::fuzz
