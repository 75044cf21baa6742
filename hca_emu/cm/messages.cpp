#include "hca_emu/cm/messages.hpp"

#include "hca_emu/wire/headers.hpp"

namespace twinpath::emu::cm {
namespace {

// The peer times its own repeats by these: 4.096 us << 18 is about a second.
constexpr uint8_t kCmTimeoutCode = 18;
constexpr uint8_t kCmRetries = 15;
constexpr uint8_t kServiceTimeoutCode = 21;  // about nine seconds
constexpr uint16_t kPermissiveLid = 0xffff;
constexpr uint8_t kHopLimit = 64;
// In the Q_Key field, which means nothing for a reliable connection.
constexpr uint32_t kTakesBundles = 0x54574231;

// Unlike a GID, an IPv4 address here has only zeros before it.
std::array<uint8_t, 16> ip_header_address(const IpAddress& address) {
    std::array<uint8_t, 16> bytes = address.gid;
    if (address.is_v4()) {
        std::fill(bytes.begin(), bytes.end() - sizeof(uint32_t), 0);
    }
    return bytes;
}

}  // namespace

IpHeader IpHeader::between(const Endpoint& source, const IpAddress& destination) {
    return {.ip_version = source.address.is_v4() ? kIpv4 : kIpv6,
            .source_port = source.port,
            .source = ip_header_address(source.address),
            .destination = ip_header_address(destination)};
}

std::optional<verbs::Mtu> Request::mtu() const {
    const unsigned code = mtu_rdc_rnr_retry_count >> 4;
    if (code == 0 || code > code_of(verbs::Mtu::b32768)) {
        return std::nullopt;
    }
    return verbs::mtu_of_code(code);
}

Offer offer_of(const Request& request) {
    return {.communication_id = request.ids.sender.get(),
            .guid = verbs::Guid{request.ca_guid.get()},
            .queue_pair = verbs::QpNumber{request.queue_pair.get()},
            .starting_psn = verbs::Psn(request.starting_psn.get()),
            .responder_resources = request.responder_resources,
            .initiator_depth = request.initiator_depth,
            .rnr_retry_count = request.rnr_retry_count(),
            .has_shared_receives = request.has_shared_receives(),
            .takes_bundles = request.queue_key.get() == kTakesBundles};
}

Offer offer_of(const Reply& reply) {
    return {.communication_id = reply.ids.sender.get(),
            .guid = verbs::Guid{reply.ca_guid.get()},
            .queue_pair = verbs::QpNumber{reply.queue_pair.get()},
            .starting_psn = verbs::Psn(reply.starting_psn.get()),
            .responder_resources = reply.responder_resources,
            .initiator_depth = reply.initiator_depth,
            .rnr_retry_count = reply.rnr_retry_count(),
            .has_shared_receives = reply.has_shared_receives(),
            .takes_bundles = reply.queue_key.get() == kTakesBundles};
}

Request make_request(const Offer& offer, const Endpoint& source, verbs::Mtu mtu,
                     const verbs::ConnectOptions& options) {
    Request request{
        .ids = {.sender = offer.communication_id},
        .service_id = verbs::service_id_of(options.remote.port),
        .ca_guid = to_underlying(offer.guid),
        .queue_key = offer.takes_bundles ? kTakesBundles : 0,
        .queue_pair = to_underlying(offer.queue_pair),
        .responder_resources = offer.responder_resources,
        .initiator_depth = offer.initiator_depth,
        .cm_timeout_transport_flow_control = kCmTimeoutCode << 3,
        .starting_psn = offer.starting_psn.value(),
        .cm_timeout_retry_count =
            static_cast<uint8_t>(kCmTimeoutCode << 3 | options.peer_retry_count),
        .partition = wire::kDefaultPartition,
        .mtu_rdc_rnr_retry_count = static_cast<uint8_t>(code_of(mtu) << 4 | offer.rnr_retry_count),
        .cm_retries_srq_extended_transport =
            static_cast<uint8_t>(kCmRetries << 4 | int{offer.has_shared_receives} << 3),
        .sender_lid = kPermissiveLid,
        .recipient_lid = kPermissiveLid,
        .sender_gid = source.address,
        .recipient_gid = options.remote.address,
        .hop_limit = kHopLimit,
        .ack_timeout = static_cast<uint8_t>(options.ack_timeout_code << 3),
        .ip = IpHeader::between(source, options.remote.address),
    };
    copy_bytes(options.connection.private_data, request.private_data);
    return request;
}

Reply make_reply(const Offer& offer, uint32_t recipient, ConstBytes private_data) {
    Reply reply{
        .ids = {offer.communication_id, recipient},
        .queue_key = offer.takes_bundles ? kTakesBundles : 0,
        .queue_pair = to_underlying(offer.queue_pair),
        .starting_psn = offer.starting_psn.value(),
        .responder_resources = offer.responder_resources,
        .initiator_depth = offer.initiator_depth,
        .rnr_retry_count_srq =
            static_cast<uint8_t>(offer.rnr_retry_count << 5 | int{offer.has_shared_receives} << 4),
        .ca_guid = to_underlying(offer.guid),
    };
    copy_bytes(private_data, reply.private_data);
    return reply;
}

Receipt make_receipt(CommunicationIds ids) {
    return {.ids = ids, .subject = Subject::request, .service_timeout = kServiceTimeoutCode << 3};
}

Reject make_reject(CommunicationIds ids, Subject subject, verbs::RejectReason reason,
                   ConstBytes private_data) {
    Reject reject{.ids = ids, .subject = subject, .reason = to_underlying(reason)};
    copy_bytes(private_data.first(std::min(private_data.size(), verbs::kMaxRejectData)),
               reject.private_data);
    return reject;
}

Reject make_timeout_reject(CommunicationIds ids, verbs::Guid sender) {
    Reject reject = make_reject(ids, Subject::other, verbs::RejectReason::timeout);
    const size_t length = store(reject.information, 0, Be64(to_underlying(sender)));
    reject.information_length = static_cast<uint8_t>(length << 1);
    return reject;
}

}  // namespace twinpath::emu::cm
