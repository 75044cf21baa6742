#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "transport/io/address.hpp"
#include "transport/verbs/memory_region.hpp"

namespace twinpath::verbs {

enum class Opcode : uint8_t {
    send,
    send_with_immediate,
    send_with_invalidate,
    rdma_write,
    rdma_write_with_immediate,
    rdma_read,
    compare_and_swap,
    fetch_and_add,
    local_invalidate,
    // Only in completions:
    receive,
    receive_rdma_write_with_immediate,
    // Only on the emulated HCA:
    bind_window,
};

// Whether it is carried out with no packet.
constexpr bool is_local(Opcode opcode) {
    return opcode == Opcode::local_invalidate || opcode == Opcode::bind_window;
}

constexpr bool is_atomic(Opcode opcode) {
    return opcode == Opcode::compare_and_swap || opcode == Opcode::fetch_and_add;
}

// Whether the peer answers with data, and not just with an acknowledgement.
constexpr bool fetches(Opcode opcode) {
    return opcode == Opcode::rdma_read || is_atomic(opcode);
}

enum class WorkFlag : uint8_t {
    consumer0 = 1,        // comes back in the completion
    consumer1 = 2,        // comes back in the completion
    local_solicited = 4,  // the completion wakes a CQ that is armed for solicited events
    // Only for the send queue:
    unsignalled = 8,   // no completion unless it fails
    inline_data = 16,  // copied by post_send(): the segments hold pointers, and need no key
    solicited = 32,    // the receiver's completion is a solicited event
    fence = 64,        // starts only after earlier READs and atomics have finished
};

struct DatagramDestination {
    IpAddress address;
    QpNumber queue_pair{};
    QKey queue_key{};
};

// The segment list is copied when the request is posted.
struct SendRequest {
    uint64_t id = 0;
    Opcode opcode = Opcode::send;
    Flags<WorkFlag> flags;
    std::span<const LocalSegment> segments;
    RemoteAddress remote;  // RDMA and atomics
    uint32_t immediate = 0;
    RKey invalidate{};
    uint64_t compare = 0;
    uint64_t swap_or_add = 0;
    const DatagramDestination* destination = nullptr;  // UD
    const WindowBinding* binding = nullptr;
};

// On a UD queue pair the first kGlobalRouteHeaderSize bytes receive the sender's IP header.
struct ReceiveRequest {
    uint64_t id = 0;
    Flags<WorkFlag> flags;
    std::span<const LocalSegment> segments;
};
constexpr size_t kGlobalRouteHeaderSize = 40;

enum class WorkStatus : uint8_t {
    success,
    flushed,
    local_length_error,
    local_protection_error,
    local_operation_error,
    bad_response,
    remote_invalid_request,
    remote_access_error,
    remote_operation_error,
    retries_exceeded,
    rnr_retries_exceeded,
    window_bind_error,
};
std::string_view describe(WorkStatus status);

// The fields up to `queue_pair_context` are valid whatever the status.
struct Completion {
    uint64_t id = 0;
    WorkStatus status = WorkStatus::success;
    Opcode opcode = Opcode::send;
    Flags<WorkFlag> flags;  // consumer0 and consumer1, as posted
    ConsumerContext queue_pair_context = nullptr;
    uint32_t length = 0;  // bytes received or read
    std::optional<uint32_t> immediate;
    std::optional<RKey> invalidated;
    QpNumber source_queue_pair{};  // UD
};

}  // namespace twinpath::verbs
