#pragma once

#include <deque>

#include "hca_emu/engine.hpp"

namespace twinpath::emu {

class ResourceOwner;

// A consumer's callback. Callers hold a copy, since the callback may destroy the original.
template <typename Function>
using SharedCallback = std::shared_ptr<const Function>;

// An object that a context made. The consumer owns the object, but what it holds is released
// early if the context closes, or if something that it depends on goes first.
class Resource : public ListHook {
public:
    bool is_live() const { return owner_ != nullptr; }

    // The destructor of every final class must call this.
    void release();

protected:
    explicit Resource(ResourceOwner& owner);
    virtual ~Resource() { assert(!is_live()); }

    Result<void> check_live() const;

    // Only while live.
    ResourceOwner& resource_owner() const { return *owner_; }
    Engine& engine() const;

private:
    friend class ResourceOwner;

    virtual void on_release() = 0;
    virtual bool depends_on(const Resource& /*other*/) const { return false; }
    virtual void on_dependency_failed() {}

    ResourceOwner* owner_;
};

// The resources of one context, and the events that wait for its consumer.
class ResourceOwner : public ListHook, Pinned {
public:
    ResourceOwner(Engine& engine, const verbs::Context& context, const verbs::OpenOptions& options);
    ~ResourceOwner();

    Engine& engine() const { return engine_; }
    const verbs::Context& context() const { return context_; }

    Result<void> check_privileged(std::string_view action) const;
    Result<void> check_owns(const verbs::Handle& handle, std::string_view what) const;

    // The event is withdrawn if `source` is released before it is delivered.
    void raise(verbs::EventKind kind, const Resource* source = nullptr,
               verbs::ConsumerContext object_context = nullptr);
    void fail_dependents_of(const Resource& failed);

private:
    friend class Resource;

    struct PendingEvent {
        verbs::AsyncEvent event;
        const Resource* source = nullptr;
    };

    Resource* find_dependent_of(Resource& resource);
    void deliver_event();

    Engine& engine_;
    const verbs::Context& context_;
    SharedCallback<decltype(verbs::OpenOptions::on_event)> on_event_;
    verbs::ConsumerContext consumer_context_;
    IntrusiveList<Resource> resources_;
    std::deque<PendingEvent> events_;
    Deferred delivery_;
};

inline Engine& Resource::engine() const {
    return owner_->engine();
}

// A resource that implements one of the interfaces derived from verbs::Handle.
template <typename Interface, verbs::HandleKind Kind>
class HandleResource : public Interface, public Resource {
public:
    const verbs::Context* owner() const final {
        return is_live() ? &resource_owner().context() : nullptr;
    }

protected:
    HandleResource(ResourceOwner& owner, verbs::ConsumerContext consumer_context)
        : Interface(Kind, consumer_context), Resource(owner) {}

    void raise_event(verbs::EventKind kind) {
        resource_owner().raise(kind, this, this->consumer_context());
    }
};

}  // namespace twinpath::emu
