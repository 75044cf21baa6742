#pragma once

#include <bit>

#include "transport/verbs/management.hpp"

// What all messages of the InfiniBand connection manager share, and the two that end a connection.
namespace twinpath::verbs::cm {

constexpr uint8_t kClassVersion = 2;

enum class Attribute : uint16_t {
    request = 0x10,
    receipt = 0x11,
    reject = 0x12,
    reply = 0x13,
    ready_to_use = 0x14,
    disconnect_request = 0x15,
    disconnect_reply = 0x16,
    lookup_request = 0x17,
    lookup_reply = 0x18,
};

// Every message starts with these. In a request the recipient's is reserved.
struct CommunicationIds {
    Be32 sender;
    Be32 recipient;
};

struct DisconnectRequest {
    static constexpr Attribute kAttribute = Attribute::disconnect_request;

    CommunicationIds ids;
    Be24 recipient_queue_pair;
    uint8_t reserved = 0;
    Reserved<220> private_data{};
};

struct DisconnectReply {
    static constexpr Attribute kAttribute = Attribute::disconnect_reply;

    CommunicationIds ids;
    Reserved<224> private_data{};
};

// The cast checks that each message fills a datagram exactly.
template <typename Message>
Mad make_mad(uint64_t transaction_id, const Message& message) {
    return {{.management_class = ManagementClass::connection_management,
             .class_version = kClassVersion,
             .method = ManagementMethod::send,
             .transaction_id = transaction_id,
             .attribute = to_underlying(Message::kAttribute)},
            std::bit_cast<decltype(Mad::body)>(message)};
}

template <typename Message>
Message message_of(const Mad& mad) {
    return std::bit_cast<Message>(mad.body);
}

}  // namespace twinpath::verbs::cm
