#pragma once

#include "hca_emu/cm/messages.hpp"
#include "hca_emu/management.hpp"

namespace twinpath::emu::cm {

// RDMA-CM's UDP port space: tells peers which UD queue pair serves a port, and asks them the same.
// A handler may destroy anything but the HCA.
class DatagramDirectory : Pinned {
public:
    // A peer's lookup, by its address and the ID that it gave.
    using Inquiry = std::pair<IpAddress, uint32_t>;
    // Must see to it that the inquiry is answered.
    using InquiryHandler = std::function<void(const Inquiry&, const LookupRequest&)>;
    // Gets nothing if the peer never answers.
    using ReplyHandler = std::function<void(const std::optional<LookupReply>&)>;

    DatagramDirectory(Engine& engine, ManagementService& management)
        : engine_(engine), management_(management) {}

    void add_listener(uint16_t port, InquiryHandler on_inquiry);
    void remove_listener(uint16_t port);
    // Fills in the two IDs.
    void answer(const Inquiry& inquiry, LookupReply reply);

    // Returns the lookup's ID.
    uint32_t look_up(uint16_t source_port, const Endpoint& remote, ConstBytes private_data,
                     ReplyHandler on_reply);
    void cancel(uint32_t lookup) { lookups_.erase(lookup); }

    void on_request(const IpAddress& sender, const verbs::Mad& mad);
    void on_reply(const IpAddress& sender, const LookupReply& reply);

private:
    struct Lookup {
        Lookup(Scheduler& scheduler, std::function<void()> repeat)
            : timer(scheduler, std::move(repeat)) {}

        IpAddress peer;
        verbs::Mad request;
        ReplyHandler on_reply;
        unsigned attempts = 0;
        Timer timer;
    };

    // Kept for a while, so that a repeated request gets the same answer.
    struct Heard {
        uint64_t transaction_id = 0;
        uint64_t service_id = 0;
        std::optional<verbs::Mad> answer;
    };

    void send_request(uint32_t id);
    void finish(uint32_t id, const std::optional<LookupReply>& reply);

    Engine& engine_;
    ManagementService& management_;
    std::map<uint64_t, SharedCallback<InquiryHandler>> listeners_;  // by service ID
    std::map<uint32_t, Lookup> lookups_;
    std::map<Inquiry, Heard> heard_;
    std::deque<Inquiry> answered_;  // oldest first
};

}  // namespace twinpath::emu::cm
