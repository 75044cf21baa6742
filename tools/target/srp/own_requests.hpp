#pragma once

#include "tools/target/srp/channel_queues.hpp"
#include "tools/target/srp/credits.hpp"

namespace twinpath::target {

// The target's requests to an initiator, CRED_REQ and AER_REQ. One at a time awaits its reply.
class OwnRequests : Pinned {
public:
    OwnRequests(ChannelQueues& queues, uint32_t message_space, Credits& credits)
        : queues_(queues), message_space_(message_space), credits_(credits) {}

    // Announces what this nexus has to tell, until that runs out.
    void announce_news_of(ItNexus& nexus) { news_source_ = &nexus; }
    void post_next(bool may_carry_credits);
    // False if no such request awaits a reply.
    bool take_reply(srp::Tag tag);

private:
    ChannelQueues& queues_;
    uint32_t message_space_;
    Credits& credits_;
    ItNexus* news_source_ = nullptr;
    std::optional<srp::Tag> awaited_;
    uint64_t count_ = 0;
};

}  // namespace twinpath::target
