#pragma once

#include "transport/verbs/queues.hpp"

namespace twinpath::target {

// Work requests are numbered from 1, and complete in that order.
enum class WorkNumber : uint64_t {};

// Keeps count of a queue pair's send queue, and asks for as few completions as it can. A request
// is posted when the next one is added, so that the last of a batch can still be signalled.
class SendQueue {
public:
    void attach(verbs::QueuePair& queue_pair, uint32_t depth);

    bool has_room() const { return added_ - completed_ < depth_; }
    bool is_idle() const { return added_ == completed_; }
    bool has_completed(WorkNumber work) const { return to_underlying(work) <= completed_; }
    WorkNumber latest() const { return WorkNumber{added_}; }
    // Set if the queue pair has refused a request.
    const std::optional<Error>& failure() const { return failure_; }

    WorkNumber add(verbs::Opcode opcode, const verbs::LocalSegment& local,
                   const verbs::RemoteAddress& remote = {});
    // Posts the latest request, and asks for its completion. Every batch must end so.
    void signal();

    void on_completion(const verbs::Completion& completion) { completed_ = completion.id; }

private:
    struct Staged {
        verbs::Opcode opcode{};
        verbs::LocalSegment local;
        verbs::RemoteAddress remote;
    };

    void post_staged(bool signalled);

    verbs::QueuePair* queue_pair_ = nullptr;
    uint32_t depth_ = 0;
    uint64_t added_ = 0;
    uint64_t signalled_ = 0;
    uint64_t completed_ = 0;
    std::optional<Staged> staged_;
    std::optional<Error> failure_;
};

}  // namespace twinpath::target
