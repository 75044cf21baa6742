#include "transport/verbs/connection_query.hpp"

#include "transport/verbs/cm_messages.hpp"

namespace twinpath::verbs {
namespace {

using Question = ConnectionQuery::Question;

constexpr uint32_t kWrongQueuePairBit = 0x800000;

cm::DisconnectRequest request_for(Question question, const ConnectionName& connection) {
    const uint32_t disguise = question == Question::is_anyone_there ? UINT32_MAX : 0;
    return {{connection.local_id ^ disguise, connection.remote_id ^ disguise},
            to_underlying(connection.remote_queue_pair) ^
                (question == Question::end_it ? 0 : kWrongQueuePairBit)};
}

}  // namespace

Result<std::unique_ptr<ConnectionQuery>> ConnectionQuery::open(Context& context,
                                                               const IpAddress& peer,
                                                               const ConnectionName& connection,
                                                               Handler on_answer) {
    std::unique_ptr<ConnectionQuery> query(
        new ConnectionQuery(peer, connection, std::move(on_answer)));
    TWINPATH_ASSIGN(query->agent_,
                    context.open_management(ManagementClass::connection_management,
                                            std::bind_front(&ConnectionQuery::on_mad, &*query)));
    return query;
}

// The replies to two of the questions differ in nothing else.
uint64_t ConnectionQuery::transaction_id_of(Question question) const {
    return uint64_t{connection_.local_id} << 32 | to_underlying(question);
}

void ConnectionQuery::ask(Question question) {
    agent_->send(peer_,
                 cm::make_mad(transaction_id_of(question), request_for(question, connection_)));
}

void ConnectionQuery::on_mad(const IpAddress& sender, const Mad& mad) {
    if (sender != peer_ ||
        mad.header.attribute.get() != to_underlying(cm::Attribute::disconnect_reply)) {
        return;
    }
    const cm::CommunicationIds answered = cm::message_of<cm::DisconnectReply>(mad).ids;
    for (const Question question :
         {Question::is_anyone_there, Question::is_it_forgotten, Question::end_it}) {
        const cm::CommunicationIds asked = request_for(question, connection_).ids;
        // Linux repeats its reply to the first real request, which may have been the path's own.
        const bool is_its_transaction =
            question == Question::end_it ||
            mad.header.transaction_id.get() == transaction_id_of(question);
        if (is_its_transaction && answered.sender.get() == asked.recipient.get() &&
            answered.recipient.get() == asked.sender.get()) {
            // A copy, since it may destroy this.
            const Handler on_answer = on_answer_;
            return on_answer(question);
        }
    }
}

}  // namespace twinpath::verbs
