#pragma once

#include "transport/verbs/cm_messages.hpp"
#include "transport/verbs/connection.hpp"

// The messages of the InfiniBand connection manager, with the addressing of RDMA-CM.
namespace twinpath::emu::cm {

using namespace verbs::cm;

// What a receipt or a rejection answers.
enum class Subject : uint8_t { request = 0x00, reply = 0x40, other = 0x80 };

// What RDMA-CM puts at the start of a request's private data.
struct IpHeader {
    static constexpr uint8_t kIpv4 = 0x40;
    static constexpr uint8_t kIpv6 = 0x60;

    static IpHeader between(const Endpoint& source, const IpAddress& destination);

    uint8_t version = 0;
    uint8_t ip_version = 0;
    Be16 source_port;
    std::array<uint8_t, 16> source{};
    std::array<uint8_t, 16> destination{};
};

// Fields that share a byte are named from its most significant bit.
struct Request {
    static constexpr Attribute kAttribute = Attribute::request;

    bool is_reliable_connection() const { return (cm_timeout_transport_flow_control & 0x06) == 0; }
    std::optional<verbs::Mtu> mtu() const;
    uint8_t retry_count() const { return cm_timeout_retry_count & 0x07; }
    bool has_shared_receives() const { return (cm_retries_srq_extended_transport & 0x08) != 0; }
    uint8_t rnr_retry_count() const { return mtu_rdc_rnr_retry_count & 0x07; }
    uint8_t ack_timeout_code() const { return ack_timeout >> 3; }

    CommunicationIds ids;
    Be64 service_id;
    Be64 ca_guid;
    Reserved<4> reserved{};
    Be32 queue_key;
    Be24 queue_pair;
    uint8_t responder_resources = 0;
    Reserved<3> local_end_to_end_context{};
    uint8_t initiator_depth = 0;
    Reserved<3> remote_end_to_end_context{};
    uint8_t cm_timeout_transport_flow_control = 0;
    Be24 starting_psn;  // the first that the sender expects to receive
    uint8_t cm_timeout_retry_count = 0;
    Be16 partition;
    uint8_t mtu_rdc_rnr_retry_count = 0;
    uint8_t cm_retries_srq_extended_transport = 0;
    Be16 sender_lid;
    Be16 recipient_lid;
    IpAddress sender_gid;
    IpAddress recipient_gid;
    Be32 flow_label_rate;
    uint8_t traffic_class = 0;
    uint8_t hop_limit = 0;
    uint8_t service_level_subnet_local = 0;
    uint8_t ack_timeout = 0;
    Reserved<44> alternate_path{};
    IpHeader ip;
    std::array<std::byte, verbs::kMaxRequestData> private_data{};
};
static_assert(offsetof(Request, starting_psn) == 44 && offsetof(Request, ip) == 140);

// MRA: the message has come, but the answer will take a while.
struct Receipt {
    static constexpr Attribute kAttribute = Attribute::receipt;

    CommunicationIds ids;
    Subject subject{};
    uint8_t service_timeout = 0;
    Reserved<222> private_data{};
};

struct Reject {
    static constexpr Attribute kAttribute = Attribute::reject;

    CommunicationIds ids;
    Subject subject{};
    uint8_t information_length = 0;  // in the upper seven bits
    Be16 reason;
    std::array<std::byte, 72> information{};
    std::array<std::byte, verbs::kMaxRejectData> private_data{};
};

struct Reply {
    static constexpr Attribute kAttribute = Attribute::reply;

    uint8_t rnr_retry_count() const { return rnr_retry_count_srq >> 5; }
    bool has_shared_receives() const { return (rnr_retry_count_srq & 0x10) != 0; }

    CommunicationIds ids;
    Be32 queue_key;
    Be24 queue_pair;
    Reserved<5> reserved1{};
    Be24 starting_psn;  // the first that the sender expects to receive
    uint8_t reserved2 = 0;
    uint8_t responder_resources = 0;
    uint8_t initiator_depth = 0;
    uint8_t ack_delay_failover_flow_control = 0;
    uint8_t rnr_retry_count_srq = 0;
    Be64 ca_guid;
    std::array<std::byte, verbs::kMaxAcceptData> private_data{};
};
static_assert(offsetof(Reply, starting_psn) == 20 && offsetof(Reply, ca_guid) == 28);

struct ReadyToUse {
    static constexpr Attribute kAttribute = Attribute::ready_to_use;

    CommunicationIds ids;
    Reserved<224> private_data{};
};

// SIDR: asks which UD queue pair serves a port.
struct LookupRequest {
    static constexpr Attribute kAttribute = Attribute::lookup_request;

    Be32 id;
    Be16 partition;
    Reserved<2> reserved{};
    Be64 service_id;
    IpHeader ip;
    std::array<std::byte, 180> private_data{};
};

enum class LookupStatus : uint8_t { found = 0, no_listener = 1, rejected = 2 };

struct LookupReply {
    static constexpr Attribute kAttribute = Attribute::lookup_reply;

    Be32 id;
    LookupStatus status{};
    Reserved<3> reserved1{};
    Be24 queue_pair;
    uint8_t reserved2 = 0;
    Be64 service_id;
    Be32 queue_key;
    Reserved<72> information{};
    std::array<std::byte, 136> private_data{};
};

// What each end tells the other of itself.
struct Offer {
    uint32_t communication_id = 0;
    verbs::Guid guid{};
    verbs::QpNumber queue_pair{};
    verbs::Psn starting_psn;
    uint8_t responder_resources = 0;
    uint8_t initiator_depth = 0;
    uint8_t rnr_retry_count = verbs::kRetryForever;  // for the other end's queue pair
    bool has_shared_receives = false;
    bool takes_bundles = false;
};

Offer offer_of(const Request& request);
Offer offer_of(const Reply& reply);

Request make_request(const Offer& offer, const Endpoint& source, verbs::Mtu mtu,
                     const verbs::ConnectOptions& options);
Reply make_reply(const Offer& offer, uint32_t recipient, ConstBytes private_data);
Receipt make_receipt(CommunicationIds ids);
Reject make_reject(CommunicationIds ids, Subject subject, verbs::RejectReason reason,
                   ConstBytes private_data = {});
// The recipient finds the connection by the sender's GUID, since it may have given no ID yet.
Reject make_timeout_reject(CommunicationIds ids, verbs::Guid sender);

}  // namespace twinpath::emu::cm
