#pragma once

#include <string>
#include <vector>

#include "transport/io/bytes.hpp"
#include "transport/io/result.hpp"
#include "transport/verbs/types.hpp"

// SRP login over RDMA-CM, and what Twinpath adds to it for fencing (see docs/multipath.md).
namespace twinpath::srp {

constexpr uint16_t kDefaultServicePort = 5555;

struct PortId {
    // 32 hex digits, with or without 0x.
    static Result<PortId> parse(std::string_view text);
    std::string to_string() const;

    auto operator<=>(const PortId&) const = default;

    uint64_t extension = 0;
    verbs::Guid guid{};
};

struct Nexus {
    auto operator<=>(const Nexus&) const = default;

    PortId initiator;
    PortId target;
};

// Orders the logins of one nexus. A login ends the channels of lower epochs, and is answered when
// their tasks have drained. An even epoch opens a channel, and must exceed all before it. An odd
// one only fences, so it is never stale and cannot hurt a later channel. 56 bits.
enum class Epoch : uint64_t {};

constexpr bool only_fences(Epoch epoch) {
    return to_underlying(epoch) % 2 == 1;
}
constexpr Epoch fence_epoch_after(Epoch epoch) {
    return Epoch{to_underlying(epoch) | 1};
}
constexpr Epoch channel_epoch_after(Epoch epoch) {
    return Epoch{(to_underlying(epoch) | 1) + 1};
}

// The epoch travels in the login's tag, which other targets just echo.
uint64_t login_tag(Epoch epoch);
std::optional<Epoch> epoch_of(uint64_t tag);

struct LoginRequest {
    uint64_t tag = 0;
    Nexus nexus;
    uint32_t max_initiator_iu = 0;
    bool multichannel = false;
    // Asks for immediate data, which will start this far into a command.
    std::optional<uint16_t> immediate_offset;
    uint16_t required_formats = kDirectAndIndirect;
    // With an epoch: no other target will be sent commands for these disks. A fence or an abort
    // then need not wait for a task inside a store, since that LUN makes later tasks wait for it.
    bool is_sole_target = false;

    static constexpr uint16_t kDirectAndIndirect = 0x06;
};

// Sent by a target that keeps to the rules of Epoch.
struct FencingSupport {
    // Changes when acknowledged but unflushed writes may have been lost.
    uint64_t cache_incarnation = 0;
    // As in verbs::DeviceAttributes, of the target's HCA.
    bool answers_in_turn = false;
    bool anchors_connections = false;
};

enum class OtherChannels : uint8_t { none = 0, closed = 1, kept = 2 };

struct LoginResponse {
    uint64_t tag = 0;
    int32_t request_limit = 0;
    uint32_t max_initiator_iu = 0;
    uint32_t max_target_iu = 0;
    OtherChannels other_channels = OtherChannels::none;
    bool immediate_data = false;
    std::optional<FencingSupport> fencing;
};

enum class LoginRejectReason : uint32_t {
    cannot_establish = 0x10000,
    insufficient_resources = 0x10001,
    iu_too_large = 0x10002,
    unknown_target_port = 0x10003,
    format_unsupported = 0x10004,
    multichannel_unsupported = 0x10005,
    access_denied = 0x10006,  // nominally "channel limit reached"; Linux means "no ACL" by it
};

struct LoginReject {
    uint64_t tag = 0;
    LoginRejectReason reason = LoginRejectReason::cannot_establish;
    // Set when the login's epoch was stale: the highest that the target has seen.
    std::optional<Epoch> latest_epoch;
};

// The reason in words, with the next step.
std::string explain(const LoginReject& reject, const Nexus& nexus);

std::vector<std::byte> encode(const LoginRequest& request);
std::vector<std::byte> encode(const LoginResponse& response);
std::vector<std::byte> encode(const LoginReject& reject);

// Each is empty if the private data is not that message.
std::optional<LoginRequest> parse_login_request(ConstBytes private_data);
std::optional<LoginResponse> parse_login_response(ConstBytes private_data);
std::optional<LoginReject> parse_login_reject(ConstBytes private_data);

}  // namespace twinpath::srp
