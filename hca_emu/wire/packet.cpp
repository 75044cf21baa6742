#include "hca_emu/wire/packet.hpp"

namespace twinpath::emu::wire {
namespace {

constexpr size_t kAlignment = 4;
// The top bit tells full from limited members, and a full member hears both.
constexpr uint16_t kPartitionMask = 0x7fff;

enum class Position : uint8_t { middle, first, last, only };

constexpr Position position_of(bool first, bool last) {
    if (first) {
        return last ? Position::only : Position::first;
    }
    return last ? Position::last : Position::middle;
}

struct Shape {
    uint8_t opcode = 0;
    Operation operation{};
    Position position{};
    Extra extra = Extra::none;
};

constexpr auto kShapes = std::to_array<Shape>({
    {0x00, Operation::send, Position::first},
    {0x01, Operation::send, Position::middle},
    {0x02, Operation::send, Position::last},
    {0x03, Operation::send, Position::last, Extra::immediate},
    {0x04, Operation::send, Position::only},
    {0x05, Operation::send, Position::only, Extra::immediate},
    {0x06, Operation::write, Position::first},
    {0x07, Operation::write, Position::middle},
    {0x08, Operation::write, Position::last},
    {0x09, Operation::write, Position::last, Extra::immediate},
    {0x0a, Operation::write, Position::only},
    {0x0b, Operation::write, Position::only, Extra::immediate},
    {0x0c, Operation::read_request, Position::only},
    {0x0d, Operation::read_response, Position::first},
    {0x0e, Operation::read_response, Position::middle},
    {0x0f, Operation::read_response, Position::last},
    {0x10, Operation::read_response, Position::only},
    {0x11, Operation::acknowledge, Position::only},
    {0x12, Operation::atomic_acknowledge, Position::only},
    {0x13, Operation::compare_and_swap, Position::only},
    {0x14, Operation::fetch_and_add, Position::only},
    {0x16, Operation::send, Position::last, Extra::invalidate},
    {0x17, Operation::send, Position::only, Extra::invalidate},
    {0x64, Operation::datagram, Position::only},
    {0x65, Operation::datagram, Position::only, Extra::immediate},
    {0x81, Operation::congestion_notification, Position::only},
});

using ShapeIndex = std::array<const Shape*, 256>;

constexpr size_t key_of(Operation operation, Position position, Extra extra) {
    return size_t{to_underlying(operation)} << 4 | size_t{to_underlying(position)} << 2 |
           to_underlying(extra);
}

constexpr ShapeIndex kShapeByOpcode = [] {
    ShapeIndex index{};
    for (const Shape& shape : kShapes) {
        index[shape.opcode] = &shape;
    }
    return index;
}();

constexpr ShapeIndex kShapeByKey = [] {
    ShapeIndex index{};
    for (const Shape& shape : kShapes) {
        index[key_of(shape.operation, shape.position, shape.extra)] = &shape;
    }
    return index;
}();

// Visits the headers that follow the base header, in their order on the wire.
template <typename AnyHeaders, typename Visitor>
void for_each_extension(AnyHeaders& headers, Visitor visit) {
    switch (headers.operation) {
        case Operation::send:
            break;
        case Operation::write:
        case Operation::read_request:
            if (headers.first) {
                visit(headers.rdma);
            }
            break;
        case Operation::compare_and_swap:
        case Operation::fetch_and_add:
            visit(headers.atomic);
            break;
        case Operation::read_response:
        case Operation::acknowledge:
            if (headers.first || headers.last) {
                visit(headers.ack);
            }
            break;
        case Operation::atomic_acknowledge:
            visit(headers.ack);
            visit(headers.original_value);
            break;
        case Operation::datagram:
            visit(headers.datagram);
            break;
        case Operation::congestion_notification: {
            CongestionHeader reserved{};
            visit(reserved);
            break;
        }
    }
    if (headers.extra != Extra::none) {
        visit(headers.extra_value);
    }
}

bool carries_payload(Operation operation) {
    return operation == Operation::send || operation == Operation::write ||
           operation == Operation::read_response || operation == Operation::datagram;
}

}  // namespace

Defect parse(ConstBytes bytes, Packet& packet) {
    const std::optional<BaseHeader> base = load<BaseHeader>(bytes);
    if (!base || bytes.size() % kAlignment != 0) {
        return Defect::length;
    }
    if ((base->flags & BaseHeader::kVersionMask) != 0) {
        return Defect::version;
    }
    if ((base->partition.get() & kPartitionMask) != (kDefaultPartition & kPartitionMask)) {
        return Defect::partition;
    }
    const Shape* shape = kShapeByOpcode[base->opcode];
    if (shape == nullptr) {
        return Defect::opcode;
    }
    packet.operation = shape->operation;
    packet.first = shape->position == Position::first || shape->position == Position::only;
    packet.last = shape->position == Position::last || shape->position == Position::only;
    packet.extra = shape->extra;
    packet.solicited = (base->flags & BaseHeader::kSolicited) != 0;
    packet.ack_request = (base->ack_request & BaseHeader::kAckRequest) != 0;
    packet.destination = verbs::QpNumber{base->destination.get()};
    packet.psn = verbs::Psn(base->psn.get());

    size_t offset = sizeof(BaseHeader);
    for_each_extension(packet, [&]<typename Header>(Header& header) {
        header = load<Header>(bytes, offset).value_or(Header{});
        offset += sizeof(Header);
    });
    const size_t padding = (base->flags & BaseHeader::kPadMask) >> BaseHeader::kPadShift;
    if (!fits_within(offset, padding, bytes.size())) {
        return Defect::length;
    }
    packet.payload = bytes.subspan(offset, bytes.size() - offset - padding);
    const bool has_surplus = offset < bytes.size() && !carries_payload(packet.operation);
    return has_surplus ? Defect::length : Defect::none;
}

ConstBytes encode(const Headers& headers, size_t payload_size, HeaderBuffer& buffer) {
    const Position position = position_of(headers.first, headers.last);
    const Shape* shape = kShapeByKey[key_of(headers.operation, position, headers.extra)];
    assert(shape != nullptr);

    BaseHeader base{
        .opcode = shape->opcode,
        .flags = static_cast<uint8_t>(padding_for(payload_size).size() << BaseHeader::kPadShift),
        .partition = kDefaultPartition,
        .destination = to_underlying(headers.destination),
        .psn = headers.psn.value(),
    };
    if (headers.solicited) {
        base.flags |= BaseHeader::kSolicited;
    }
    if (headers.ack_request) {
        base.ack_request = BaseHeader::kAckRequest;
    }
    if (headers.operation == Operation::congestion_notification) {
        base.congestion = BaseHeader::kBackwardCongestion;
    }
    size_t size = store(buffer, 0, base);
    for_each_extension(headers, [&](const auto& header) { size = store(buffer, size, header); });
    return ConstBytes(buffer).first(size);
}

ConstBytes padding_for(size_t payload_size) {
    static constexpr std::array<std::byte, kAlignment> kZeros{};
    return ConstBytes(kZeros).first((kAlignment - payload_size % kAlignment) % kAlignment);
}

}  // namespace twinpath::emu::wire
