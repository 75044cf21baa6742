#pragma once

#include "hca_emu/wire/headers.hpp"
#include "transport/verbs/types.hpp"

namespace twinpath::emu::wire {

enum class Operation : uint8_t {
    send,
    write,
    read_request,
    compare_and_swap,
    fetch_and_add,
    read_response,
    acknowledge,
    atomic_acknowledge,
    datagram,
    congestion_notification,
};

// What the last packet of a message may carry after its other headers.
enum class Extra : uint8_t { none, immediate, invalidate };

// A packet's headers. Only those that its operation and position call for are on the wire.
struct Headers {
    Operation operation = Operation::send;
    bool first = true;
    bool last = true;
    Extra extra = Extra::none;
    bool solicited = false;
    bool ack_request = false;
    bool may_bundle = false;  // for the link alone
    verbs::QpNumber destination{};
    verbs::Psn psn;
    DatagramHeader datagram;
    RdmaHeader rdma;
    AtomicHeader atomic;
    AckHeader ack;
    Be64 original_value;  // of an atomic's target
    Be32 extra_value;
};

struct Packet : Headers {
    ConstBytes payload;  // without the padding
};

enum class Defect { none, length, version, partition, opcode };

// `packet` is meaningful only if there is no defect.
Defect parse(ConstBytes bytes, Packet& packet);

using HeaderBuffer = std::array<std::byte, sizeof(BaseHeader) + sizeof(AtomicHeader)>;

// Returns the part of `buffer` that it filled.
ConstBytes encode(const Headers& headers, size_t payload_size, HeaderBuffer& buffer);

// What follows a payload of this size.
ConstBytes padding_for(size_t payload_size);

constexpr bool is_response(Operation operation) {
    return operation == Operation::read_response || operation == Operation::acknowledge ||
           operation == Operation::atomic_acknowledge;
}

// Even an empty message takes one.
constexpr uint32_t packets_for(uint32_t length, verbs::Mtu mtu) {
    return length == 0 ? 1 : (length - 1) / to_underlying(mtu) + 1;
}

}  // namespace twinpath::emu::wire
