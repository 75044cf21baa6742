#include "hca_emu/cm/datagram_directory.hpp"

#include "hca_emu/wire/headers.hpp"

namespace twinpath::emu::cm {
namespace {

constexpr Duration kLookupInterval = 100ms;
constexpr unsigned kLookupAttempts = 100;
constexpr size_t kMaxOpenInquiries = 256;
constexpr size_t kAnswersKept = 256;

constexpr uint64_t datagram_service_id(uint16_t port) {
    return 0x01110000 + port;
}

}  // namespace

void DatagramDirectory::add_listener(uint16_t port, InquiryHandler on_inquiry) {
    listeners_[datagram_service_id(port)] = std::make_shared<InquiryHandler>(std::move(on_inquiry));
}

void DatagramDirectory::remove_listener(uint16_t port) {
    listeners_.erase(datagram_service_id(port));
}

void DatagramDirectory::on_request(const IpAddress& sender, const verbs::Mad& mad) {
    const auto request = message_of<LookupRequest>(mad);
    const Inquiry inquiry{sender, request.id.get()};
    if (const auto heard = heard_.find(inquiry); heard != heard_.end()) {
        if (heard->second.answer) {
            management_.send(sender, *heard->second.answer);
        }
        return;
    }
    if (heard_.size() - answered_.size() == kMaxOpenInquiries) {
        ++engine_.counters.dropped_cm_messages;
        return;
    }
    heard_[inquiry] = {mad.header.transaction_id.get(), request.service_id.get()};
    const auto listener = listeners_.find(request.service_id.get());
    if (listener == listeners_.end() || request.ip.version != IpHeader{}.version) {
        return answer(inquiry, {.status = LookupStatus::no_listener});
    }
    const SharedCallback<InquiryHandler> on_inquiry = listener->second;
    (*on_inquiry)(inquiry, request);
}

void DatagramDirectory::answer(const Inquiry& inquiry, LookupReply reply) {
    Heard& heard = heard_.at(inquiry);
    assert(!heard.answer);
    reply.id = inquiry.second;
    reply.service_id = heard.service_id;
    heard.answer = make_mad(heard.transaction_id, reply);
    management_.send(inquiry.first, *heard.answer);
    answered_.push_back(inquiry);
    if (answered_.size() > kAnswersKept) {
        heard_.erase(answered_.front());
        answered_.pop_front();
    }
}

uint32_t DatagramDirectory::look_up(uint16_t source_port, const Endpoint& remote,
                                    ConstBytes private_data, ReplyHandler on_reply) {
    uint32_t id = 0;
    while (id == 0 || lookups_.contains(id)) {
        id = static_cast<uint32_t>(engine_.random.next());
    }
    LookupRequest request{
        .id = id,
        .partition = wire::kDefaultPartition,
        .service_id = datagram_service_id(remote.port),
        .ip = IpHeader::between({engine_.port.link().address(), source_port}, remote.address)};
    copy_bytes(private_data, request.private_data);
    Lookup& lookup =
        lookups_.try_emplace(id, engine_.scheduler, [this, id] { send_request(id); }).first->second;
    lookup.peer = remote.address;
    lookup.request = make_mad(engine_.random.next(), request);
    lookup.on_reply = std::move(on_reply);
    send_request(id);
    return id;
}

void DatagramDirectory::send_request(uint32_t id) {
    Lookup& lookup = lookups_.at(id);
    if (lookup.attempts++ == kLookupAttempts) {
        return finish(id, std::nullopt);
    }
    management_.send(lookup.peer, lookup.request);
    lookup.timer.arm_after(kLookupInterval);
}

void DatagramDirectory::on_reply(const IpAddress& sender, const LookupReply& reply) {
    const auto lookup = lookups_.find(reply.id.get());
    if (lookup == lookups_.end() || lookup->second.peer != sender) {
        ++engine_.counters.dropped_cm_messages;
        return;
    }
    finish(lookup->first, reply);
}

void DatagramDirectory::finish(uint32_t id, const std::optional<LookupReply>& reply) {
    const ReplyHandler on_reply = std::move(lookups_.at(id).on_reply);
    lookups_.erase(id);
    on_reply(reply);
}

}  // namespace twinpath::emu::cm
