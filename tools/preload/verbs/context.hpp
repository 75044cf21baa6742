#pragma once

#include <infiniband/verbs.h>

#include "tools/preload/event_queue.hpp"

namespace twinpath::preload {

constexpr uint8_t kOnlyPort = 1;

class Context;

// What the program makes in a context. Each kind also derives from the structure that the program
// sees. It lives until the program destroys it, or closes the context.
class Object : public ListHook, Pinned {
public:
    // While one exists, the object refuses to be destroyed.
    using Use = std::shared_ptr<const void>;

    virtual ~Object();

    Context& owner() const { return owner_; }
    Process& process() const;
    Use use() const { return uses_; }
    TakenEvents& taken_events() { return taken_events_; }

    // Not in a turn. Waits until the program has acknowledged the object's events.
    Result<void> destroy();

    // For those that have asynchronous events: fills in the element.
    virtual void on_async_event(ibv_async_event& /*event*/) {}

protected:
    explicit Object(Context& owner);

    virtual bool is_in_use() const { return uses_.use_count() > 1; }

private:
    Context& owner_;
    Use uses_ = std::make_shared<char>();
    TakenEvents taken_events_;
};

class Context final : public verbs_context, Pinned {
public:
    static Context& of(ibv_context* context) {
        return static_cast<Context&>(*verbs_get_ctx(context));
    }
    // In a turn.
    static Result<Context*> open(Process& process, size_t index);
    ~Context();

    Process& process() const { return process_; }
    Adapter& adapter() const { return *adapter_; }
    verbs::Context& engine() const { return *engine_; }

    // For one that RDMA-CM has opened, which is not the program's to close.
    void keep_open() { is_kept_open_ = true; }
    Result<void> close();

    // Refuses what another context made.
    Result<void> check_owns(const ibv_context* owner, std::string_view what) const;
    int take_async_event(ibv_async_event& event);

private:
    friend class Object;

    struct AsyncEvent {
        ibv_async_event event;
        Object* source;  // null for the port
    };

    Context(Process& process, std::shared_ptr<Adapter> adapter, EventTokens tokens);
    void on_engine_event(const verbs::AsyncEvent& event);

    Process& process_;
    std::shared_ptr<Adapter> adapter_;
    FileDescriptor no_commands_;  // in place of the kernel's device, and refusing all that it takes
    EventQueue<AsyncEvent> async_events_;
    std::unique_ptr<verbs::Context> engine_;
    IntrusiveList<Object> objects_;
    bool is_kept_open_ = false;
};

inline Process& Object::process() const {
    return owner_.process();
}

// Each fills in the operations that verbs.h calls inline, for the objects of its file.
void offer_queries(verbs_context& operations);
void offer_windows(verbs_context& operations);
void offer_completion_queues(verbs_context& operations);
void offer_queue_pairs(verbs_context& operations);
void offer_posting(verbs_context& operations);

}  // namespace twinpath::preload
