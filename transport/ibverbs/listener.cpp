#include "transport/ibverbs/listener.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "transport/ibverbs/cm_endpoint.hpp"
#include "transport/ibverbs/connection.hpp"

namespace twinpath::ibverbs {
namespace {

// It has an ID for as long as the peer waits for an answer.
class ConnectRequest final : public verbs::ConnectRequest, public CmEndpoint {
public:
    ConnectRequest(Context& context, const CmEvent& event)
        : CmEndpoint(context),
          peer_(Endpoint::from_socket_address(rdma_get_peer_addr(event.id))),
          peer_parameters_(event.peer),
          private_data_(event.private_data) {
        adopt_id(Owned<rdma_cm_id>(event.id));
    }
    ~ConnectRequest() override { release(); }

    IpAddress peer() const override { return peer_.address; }
    ConstBytes private_data() const override { return private_data_; }

    Result<std::unique_ptr<verbs::Connection>> accept(
        verbs::QueuePair& queue_pair, const verbs::ConnectionOptions& options,
        verbs::ConnectionObserver& observer) override {
        if (context() == nullptr) {
            return closed_handle();
        }
        if (id() == nullptr) {
            return Error{Errc::invalid_state,
                         "the request has been answered already, or the peer has given up"};
        }
        return start_accepting(*context(), owned_id(), peer_parameters_, queue_pair, options,
                               observer);
    }

    void reject(ConstBytes private_data) override {
        if (id() != nullptr) {
            const size_t length = std::min(private_data.size(), verbs::kMaxRejectData);
            rdma_reject(id(), private_data.data(), static_cast<uint8_t>(length));
            drop_id();
        }
    }

    void on_event(const CmEvent& event) override {
        if (event.type != RDMA_CM_EVENT_ADDR_CHANGE) {
            drop_id();
        }
    }

private:
    void release() override { reject({}); }

    Endpoint peer_;
    rdma_conn_param peer_parameters_;
    std::vector<std::byte> private_data_;
};

class Listener final : public verbs::Listener, public CmEndpoint {
public:
    Listener(Context& context, verbs::ConnectRequestHandler on_request)
        : CmEndpoint(context), on_request_(std::move(on_request)) {}

    Result<void> listen(uint16_t port) {
        TWINPATH_TRY(create_bound_id(port));
        // A backlog of 0 asks for the kernel's maximum.
        if (rdma_listen(id(), 0) != 0) {
            return system_error(errno, fmt::format("cannot listen on port {}", port));
        }
        return {};
    }

    void on_event(const CmEvent& event) override {
        if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
            const auto on_request = on_request_;  // it may destroy this listener
            on_request(std::make_unique<ConnectRequest>(*context(), event));
        }
    }

private:
    void release() override { drop_id(); }

    verbs::ConnectRequestHandler on_request_;
};

}  // namespace

Result<std::unique_ptr<verbs::Listener>> start_listening(Context& context, uint16_t port,
                                                         verbs::ConnectRequestHandler on_request) {
    if (port == 0 || !on_request) {
        return Error{Errc::invalid_argument, "a listener needs a port and a handler"};
    }
    auto listener = std::make_unique<Listener>(context, std::move(on_request));
    TWINPATH_TRY(listener->listen(port));
    return listener;
}

}  // namespace twinpath::ibverbs
