#pragma once

#include "transport/ibverbs/context.hpp"

namespace twinpath::ibverbs {

// A copy, because an ID cannot be destroyed until its events have been given back.
struct CmEvent {
    rdma_cm_event_type type{};
    int status = 0;
    rdma_cm_id* id = nullptr;  // a new one, if this is a connect request
    rdma_conn_param peer{};    // its READ limits are turned round to this end's point of view
    std::vector<std::byte> private_data;
};

// Owns an ID and receives its events.
class CmEndpoint : public Resource {
public:
    virtual void on_event(const CmEvent& event) = 0;

protected:
    using Resource::Resource;

    rdma_cm_id* id() const { return id_.get(); }
    Owned<rdma_cm_id>& owned_id() { return id_; }
    void drop_id() { id_.reset(); }

    void adopt_id(Owned<rdma_cm_id> id) {
        id_ = std::move(id);
        id_->context = this;
    }

    Result<void> create_id();
    // Port 0 takes any free one.
    Result<void> create_bound_id(uint16_t port);

private:
    Owned<rdma_cm_id> id_;
};

// Hands the next event, if there is one, to the object that it concerns.
void dispatch_cm_event(rdma_event_channel& channel);

// Some drivers, Soft-RoCE among them, tell of their removal only through the connection manager,
// and then wait for every consumer to close.
Result<std::unique_ptr<Resource>> watch_for_removal(Context& context);

}  // namespace twinpath::ibverbs
