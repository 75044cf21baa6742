#include "transport/srp/login.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::srp {
namespace {

constexpr uint8_t kLoginRequest = 0x00;
constexpr uint8_t kLoginResponse = 0xc0;
constexpr uint8_t kLoginReject = 0xc2;

constexpr uint8_t kChannelActionMask = 0x03;
constexpr uint8_t kMultichannel = 0x01;
constexpr uint8_t kImmediateData = 0x80;

constexpr uint8_t kSoleTarget = 0x01;
constexpr uint8_t kAnswersInTurn = 0x01;
constexpr uint8_t kAnchorsConnections = 0x02;

constexpr unsigned kEpochBits = 56;
constexpr uint64_t kEpochTagMark = 'T';
constexpr uint64_t kExtensionMark = 0x5477696e70617431;  // "Twinpat1"

struct WirePortId {
    Be64 extension;
    Be64 guid;
};

// RDMA-CM leaves only 56 bytes, so this is not the layout of the SRP standard.
struct WireRequest {
    Be64 tag;
    Be16 formats;
    uint8_t flags = 0;
    uint8_t opcode = kLoginRequest;
    Be32 max_initiator_iu;
    WirePortId initiator;
    WirePortId target;
    Be16 immediate_offset;
    Reserved<5> reserved{};
    uint8_t own_flags = 0;  // reserved for other initiators
};

struct WireAccept {
    uint8_t opcode = kLoginResponse;
    Reserved<3> reserved1{};
    Be32 request_limit;
    Be64 tag;
    Be32 max_initiator_iu;
    Be32 max_target_iu;
    Be16 formats = LoginRequest::kDirectAndIndirect;
    uint8_t flags = 0;
    Reserved<25> reserved2{};
};

struct WireReject {
    uint8_t opcode = kLoginReject;
    Reserved<3> reserved1{};
    Be32 reason;
    Be64 tag;
    Reserved<8> reserved2{};
    Be16 formats = LoginRequest::kDirectAndIndirect;
    Reserved<6> reserved3{};
};

static_assert(sizeof(WireRequest) == 56 && sizeof(WireAccept) == 52 && sizeof(WireReject) == 32);

// Follows a response or a reject, in private data that other initiators ignore.
struct WireExtension {
    Be64 mark = kExtensionMark;
    Be64 value;
};

WirePortId to_wire(const PortId& id) {
    return {id.extension, to_underlying(id.guid)};
}

PortId from_wire(const WirePortId& id) {
    return {id.extension.get(), verbs::Guid{id.guid.get()}};
}

template <WireLayout Message>
std::vector<std::byte> serialise(const Message& message, std::optional<uint64_t> extension) {
    std::vector<std::byte> bytes(sizeof(Message) + (extension ? sizeof(WireExtension) : 0));
    const size_t end = store(bytes, 0, message);
    if (extension) {
        store(bytes, end, WireExtension{.value = *extension});
    }
    return bytes;
}

std::optional<uint64_t> extension_at(ConstBytes private_data, size_t offset) {
    const auto extension = load<WireExtension>(private_data, offset);
    if (!extension || extension->mark.get() != kExtensionMark) {
        return std::nullopt;
    }
    return extension->value.get();
}

}  // namespace

Result<PortId> PortId::parse(std::string_view text) {
    constexpr size_t kHalf = 16;
    const bool has_prefix = text.starts_with("0x") || text.starts_with("0X");
    const std::string_view digits = text.substr(has_prefix ? 2 : 0);
    if (digits.size() == 2 * kHalf) {
        const auto extension = parse_digits<uint64_t>(digits.substr(0, kHalf), 16);
        const auto guid = parse_digits<uint64_t>(digits.substr(kHalf), 16);
        if (extension && guid) {
            return PortId{*extension, verbs::Guid{*guid}};
        }
    }
    return Error{Errc::invalid_argument,
                 quoted_text(text) +
                     " is not an SRP port ID; give 32 hex digits, the extension and then the GUID"};
}

std::string PortId::to_string() const {
    return to_hex(bytes_of(to_wire(*this)));
}

uint64_t login_tag(Epoch epoch) {
    return kEpochTagMark << kEpochBits | to_underlying(epoch);
}

std::optional<Epoch> epoch_of(uint64_t tag) {
    if (tag >> kEpochBits != kEpochTagMark) {
        return std::nullopt;
    }
    return Epoch{tag ^ (kEpochTagMark << kEpochBits)};
}

std::string explain(const LoginReject& reject, const Nexus& nexus) {
    if (reject.latest_epoch) {
        return fmt::format(
            "the target has seen a later login from initiator port ID {}; if this goes on, "
            "another host uses that ID, so give each its own with --initiator-id",
            nexus.initiator.to_string());
    }
    switch (reject.reason) {
        case LoginRejectReason::insufficient_resources:
            return "the target is out of resources, or its port is not enabled; close some of its "
                   "connections, or enable the port";
        case LoginRejectReason::iu_too_large:
            return "the target refuses commands of this size; raise its limit (srp_max_req_size "
                   "on Linux)";
        case LoginRejectReason::unknown_target_port:
            return fmt::format(
                "the target does not have the port ID {}; correct --target-id (see 'twinpath "
                "discover')",
                nexus.target.to_string());
        case LoginRejectReason::format_unsupported:
            return "the target lacks direct or indirect descriptors; use a target that has both";
        case LoginRejectReason::multichannel_unsupported:
            return "the target allows one channel for each initiator port; log in only once";
        case LoginRejectReason::access_denied:
            return fmt::format(
                "the target denies access, or allows no more channels; add initiator port ID {} "
                "to its ACL, or give Twinpath's target the --allow or --allow-user that its log "
                "names",
                nexus.initiator.to_string());
        case LoginRejectReason::cannot_establish:
            break;
    }
    return fmt::format("the target could not establish the channel (SRP reason {:#x}); see its log",
                       to_underlying(reject.reason));
}

std::vector<std::byte> encode(const LoginRequest& request) {
    WireRequest wire{.tag = request.tag,
                     .formats = request.required_formats,
                     .max_initiator_iu = request.max_initiator_iu,
                     .initiator = to_wire(request.nexus.initiator),
                     .target = to_wire(request.nexus.target),
                     .immediate_offset = request.immediate_offset.value_or(0)};
    if (request.multichannel) {
        wire.flags |= kMultichannel;
    }
    if (request.immediate_offset) {
        wire.flags |= kImmediateData;
    }
    if (request.is_sole_target) {
        wire.own_flags |= kSoleTarget;
    }
    return serialise(wire, std::nullopt);
}

std::vector<std::byte> encode(const LoginResponse& response) {
    WireAccept wire{.request_limit = static_cast<uint32_t>(response.request_limit),
                    .tag = response.tag,
                    .max_initiator_iu = response.max_initiator_iu,
                    .max_target_iu = response.max_target_iu,
                    .flags = to_underlying(response.other_channels)};
    if (response.immediate_data) {
        wire.flags |= kImmediateData;
    }
    if (!response.fencing) {
        return serialise(wire, std::nullopt);
    }
    std::vector<std::byte> bytes = serialise(wire, response.fencing->cache_incarnation);
    bytes.push_back(
        static_cast<std::byte>((response.fencing->answers_in_turn ? kAnswersInTurn : 0) |
                               (response.fencing->anchors_connections ? kAnchorsConnections : 0)));
    return bytes;
}

std::vector<std::byte> encode(const LoginReject& reject) {
    const WireReject wire{.reason = to_underlying(reject.reason), .tag = reject.tag};
    if (reject.latest_epoch) {
        return serialise(wire, login_tag(*reject.latest_epoch));
    }
    return serialise(wire, std::nullopt);
}

std::optional<LoginRequest> parse_login_request(ConstBytes private_data) {
    const auto wire = load<WireRequest>(private_data);
    if (!wire || wire->opcode != kLoginRequest) {
        return std::nullopt;
    }
    LoginRequest request{.tag = wire->tag.get(),
                         .nexus = {from_wire(wire->initiator), from_wire(wire->target)},
                         .max_initiator_iu = wire->max_initiator_iu.get(),
                         .multichannel = (wire->flags & kChannelActionMask) == kMultichannel,
                         .required_formats = wire->formats.get(),
                         .is_sole_target = (wire->own_flags & kSoleTarget) != 0};
    if ((wire->flags & kImmediateData) != 0) {
        request.immediate_offset = wire->immediate_offset.get();
    }
    return request;
}

std::optional<LoginResponse> parse_login_response(ConstBytes private_data) {
    const auto wire = load<WireAccept>(private_data);
    if (!wire || wire->opcode != kLoginResponse) {
        return std::nullopt;
    }
    LoginResponse response{
        .tag = wire->tag.get(),
        .request_limit = static_cast<int32_t>(wire->request_limit.get()),
        .max_initiator_iu = wire->max_initiator_iu.get(),
        .max_target_iu = wire->max_target_iu.get(),
        .other_channels = static_cast<OtherChannels>(wire->flags & kChannelActionMask),
        .immediate_data = (wire->flags & kImmediateData) != 0};
    if (const auto incarnation = extension_at(private_data, sizeof(WireAccept))) {
        const uint8_t flags =
            load<uint8_t>(private_data, sizeof(WireAccept) + sizeof(WireExtension)).value_or(0);
        response.fencing = FencingSupport{*incarnation, (flags & kAnswersInTurn) != 0,
                                          (flags & kAnchorsConnections) != 0};
    }
    return response;
}

std::optional<LoginReject> parse_login_reject(ConstBytes private_data) {
    const auto wire = load<WireReject>(private_data);
    if (!wire || wire->opcode != kLoginReject) {
        return std::nullopt;
    }
    LoginReject reject{.tag = wire->tag.get(), .reason = LoginRejectReason{wire->reason.get()}};
    if (const auto latest_tag = extension_at(private_data, sizeof(WireReject))) {
        reject.latest_epoch = epoch_of(*latest_tag);
    }
    return reject;
}

}  // namespace twinpath::srp
