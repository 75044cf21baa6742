#include "transport/ibverbs/cm_endpoint.hpp"

#include <cerrno>

namespace twinpath::ibverbs {
namespace {

class RemovalWatch final : public CmEndpoint {
public:
    explicit RemovalWatch(Context& context) : CmEndpoint(context) {}

    Result<void> start() { return create_bound_id(0); }

    void on_event(const CmEvent& event) override {
        if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
            drop_id();
            context()->note_removal();
        }
    }

private:
    void release() override { drop_id(); }
};

}  // namespace

Result<void> CmEndpoint::create_id() {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(context()->cm_channel(), &id, nullptr, RDMA_PS_TCP) != 0) {
        return system_error(errno, "cannot create an RDMA-CM ID");
    }
    adopt_id(Owned<rdma_cm_id>(id));
    return {};
}

Result<void> CmEndpoint::create_bound_id(uint16_t port) {
    TWINPATH_TRY(create_id());
    const Endpoint local{context()->device().address(), port};
    if (rdma_bind_addr(id(), local.to_socket_address().get()) != 0) {
        const int error = errno;
        return system_error(error, "cannot bind to " + local.to_string(),
                            error == EADDRINUSE ? "choose another port"
                                                : "check that the RDMA device has that address");
    }
    return {};
}

void dispatch_cm_event(rdma_event_channel& channel) {
    rdma_cm_event* raw = nullptr;
    if (rdma_get_cm_event(&channel, &raw) != 0) {
        return;
    }
    CmEvent event{
        .type = raw->event, .status = raw->status, .id = raw->id, .peer = raw->param.conn};
    if (const auto* data = static_cast<const std::byte*>(event.peer.private_data)) {
        event.private_data.assign(data, data + event.peer.private_data_len);
        event.peer.private_data = nullptr;
    }
    // A new ID starts with the context of its listener.
    auto* endpoint = static_cast<CmEndpoint*>(raw->id->context);
    rdma_ack_cm_event(raw);
    endpoint->on_event(event);
}

Result<std::unique_ptr<Resource>> watch_for_removal(Context& context) {
    auto watch = std::make_unique<RemovalWatch>(context);
    TWINPATH_TRY(watch->start());
    return watch;
}

}  // namespace twinpath::ibverbs
