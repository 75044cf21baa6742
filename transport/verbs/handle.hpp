#pragma once

#include "transport/io/pinned.hpp"
#include "transport/verbs/types.hpp"

namespace twinpath::verbs {

class Context;

enum class HandleKind {
    protection_domain,
    completion_channel,
    completion_queue,
    shared_receive_queue,
    queue_pair,
};

// An object that a Context made. Destroying it frees it. Closing the context frees it too; what
// is left refuses every call with Errc::invalid_handle, and can still be destroyed.
class Handle : Pinned {
public:
    virtual ~Handle() = default;

    HandleKind kind() const { return kind_; }
    ConsumerContext consumer_context() const { return consumer_context_; }
    // Null once the context is closed.
    virtual const Context* owner() const = 0;

protected:
    Handle(HandleKind kind, ConsumerContext consumer_context)
        : kind_(kind), consumer_context_(consumer_context) {}

private:
    HandleKind kind_;
    ConsumerContext consumer_context_;
};

}  // namespace twinpath::verbs
