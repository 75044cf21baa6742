#include "hca_emu/resource.hpp"

#include <fmt/core.h>

namespace twinpath::emu {
namespace {

// Enough for every queue pair to fault and fail at once.
constexpr size_t kMaxPendingEvents = 4 * size_t{QueuePairTable::kCapacity};

}  // namespace

Resource::Resource(ResourceOwner& owner) : owner_(&owner) {
    owner.resources_.push_back(*this);
}

void Resource::release() {
    if (!is_live()) {
        return;
    }
    while (Resource* dependent = owner_->find_dependent_of(*this)) {
        dependent->release();
    }
    on_release();
    std::erase_if(owner_->events_, [this](const auto& pending) { return pending.source == this; });
    unlink();
    owner_ = nullptr;
}

Result<void> Resource::check_live() const {
    if (!is_live()) {
        return Error{Errc::invalid_handle,
                     "the object was freed with its context, or with an object that it uses; "
                     "create a new one"};
    }
    return {};
}

ResourceOwner::ResourceOwner(Engine& engine, const verbs::Context& context,
                             const verbs::OpenOptions& options)
    : engine_(engine),
      context_(context),
      on_event_(std::make_shared<decltype(options.on_event)>(options.on_event)),
      consumer_context_(options.consumer_context),
      delivery_(engine.scheduler, [this] { deliver_event(); }) {}

ResourceOwner::~ResourceOwner() {
    while (!resources_.empty()) {
        resources_.back().release();
    }
}

Result<void> ResourceOwner::check_privileged(std::string_view action) const {
    if (!context_.is_privileged()) {
        return Error{Errc::permission_denied,
                     fmt::format("{} needs a privileged context; open one with open_ca", action)};
    }
    return {};
}

Result<void> ResourceOwner::check_owns(const verbs::Handle& handle, std::string_view what) const {
    if (handle.owner() != &context_) {
        return Error{
            Errc::invalid_handle,
            fmt::format("the {} does not belong to this context; use one of its own", what)};
    }
    return {};
}

void ResourceOwner::raise(verbs::EventKind kind, const Resource* source,
                          verbs::ConsumerContext object_context) {
    if (!*on_event_) {
        return;
    }
    if (events_.size() == kMaxPendingEvents) {
        ++engine_.counters.dropped_events;
        return;
    }
    events_.push_back({{kind, consumer_context_, object_context}, source});
    delivery_.schedule();
}

void ResourceOwner::fail_dependents_of(const Resource& failed) {
    for (Resource& resource : resources_) {
        if (resource.depends_on(failed)) {
            resource.on_dependency_failed();
        }
    }
}

Resource* ResourceOwner::find_dependent_of(Resource& resource) {
    // A dependent is always the younger of the two.
    const auto found =
        std::find_if(resources_.iterator_to(resource), resources_.end(),
                     [&](const Resource& other) { return other.depends_on(resource); });
    return found == resources_.end() ? nullptr : &*found;
}

// One at a time, since the callback may destroy this object.
void ResourceOwner::deliver_event() {
    if (events_.empty()) {
        return;
    }
    const verbs::AsyncEvent event = events_.front().event;
    events_.pop_front();
    if (!events_.empty()) {
        delivery_.schedule();
    }
    const auto on_event = on_event_;
    (*on_event)(event);
}

}  // namespace twinpath::emu
