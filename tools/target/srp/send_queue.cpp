#include "tools/target/srp/send_queue.hpp"

namespace twinpath::target {

void SendQueue::attach(verbs::QueuePair& queue_pair, uint32_t depth) {
    queue_pair_ = &queue_pair;
    depth_ = depth;
}

WorkNumber SendQueue::add(verbs::Opcode opcode, const verbs::LocalSegment& local,
                          const verbs::RemoteAddress& remote) {
    assert(has_room());
    // In a long batch, slots come free before the queue has run dry.
    post_staged(added_ - signalled_ >= depth_ / 2);
    staged_ = {opcode, local, remote};
    return WorkNumber{++added_};
}

void SendQueue::signal() {
    post_staged(true);
}

void SendQueue::post_staged(bool signalled) {
    if (!staged_ || failure_) {
        return;
    }
    const verbs::SendRequest request{
        .id = added_,
        .opcode = staged_->opcode,
        .flags = signalled ? Flags<verbs::WorkFlag>{} : verbs::WorkFlag::unsignalled,
        .segments = {&staged_->local, staged_->local.length > 0 ? 1U : 0U},
        .remote = staged_->remote};
    if (const Result<void> posted = queue_pair_->post_send(request); !posted) {
        failure_ = posted.error();
    }
    if (signalled) {
        signalled_ = added_;
    }
    staged_.reset();
}

}  // namespace twinpath::target
