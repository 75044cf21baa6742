#pragma once

#include "transport/verbs/context.hpp"

namespace twinpath::verbs {

// Asks a peer's connection manager about one connection, which need not run through this HCA or
// that port. Every question is a disconnect request, and every answer its reply.
class ConnectionQuery : Pinned {
public:
    enum class Question : uint8_t {
        // Names IDs that nobody has, which any connection manager answers.
        is_anyone_there = 1,
        // Names the wrong queue pair. Linux ignores that while it knows the connection.
        is_it_forgotten,
        // The real request. Its answer says nothing of the work that came in before it.
        end_it,
    };

    // It also gets the answers that other queries on this HCA get about the same connection.
    using Handler = std::function<void(Question answered)>;

    static Result<std::unique_ptr<ConnectionQuery>> open(Context& context, const IpAddress& peer,
                                                         const ConnectionName& connection,
                                                         Handler on_answer);

    // Once. Question and answer may both be lost.
    void ask(Question question);

private:
    ConnectionQuery(const IpAddress& peer, const ConnectionName& connection, Handler on_answer)
        : peer_(peer), connection_(connection), on_answer_(std::move(on_answer)) {}

    uint64_t transaction_id_of(Question question) const;
    void on_mad(const IpAddress& sender, const Mad& mad);

    IpAddress peer_;
    ConnectionName connection_;
    Handler on_answer_;
    std::unique_ptr<ManagementAgent> agent_;
};

}  // namespace twinpath::verbs
