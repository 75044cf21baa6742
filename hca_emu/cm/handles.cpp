#include "hca_emu/cm/handles.hpp"

#include <fmt/core.h>

#include "hca_emu/limits.hpp"

namespace twinpath::emu::cm {
namespace {

Result<QueuePair*> check_end(const ResourceOwner& owner, verbs::QueuePair& handle,
                             const verbs::ConnectionOptions& options, size_t max_private_data) {
    TWINPATH_TRY(owner.check_owns(handle, "queue pair"));
    auto& queue_pair = static_cast<QueuePair&>(handle);
    TWINPATH_TRY(queue_pair.check_connectable());
    TWINPATH_TRY(check_range("the size of the private data", options.private_data.size(), 0,
                             max_private_data));
    TWINPATH_TRY(check_range("the number of responder resources", options.responder_resources, 0,
                             kMaxReadDepth));
    TWINPATH_TRY(check_range("the initiator depth", options.initiator_depth, 0, kMaxReadDepth));
    TWINPATH_TRY(check_range("the retry count", options.retry_count, 0, kMaxRetryCount));
    return &queue_pair;
}

Result<verbs::Mtu> find_route(const Link& link, const IpAddress& peer) {
    const IpAddress local = link.address();
    if (!link.has_carrier()) {
        return Error{Errc::unreachable,
                     fmt::format("the port at {} is down; bring its link up", local.to_string())};
    }
    if (local.is_v4() != peer.is_v4()) {
        return Error{Errc::unreachable,
                     fmt::format("{} cannot reach {}; use IPv4 at both ends, or IPv6",
                                 local.to_string(), peer.to_string())};
    }
    const Result<verbs::Mtu> mtu = link.route_mtu(peer);
    if (!mtu) {
        return Error{Errc::unreachable, mtu.error().message};
    }
    return *mtu;
}

class Connection final : public verbs::Connection, public Resource {
public:
    Connection(ResourceOwner& owner, ConnectionManager& manager, uint32_t id,
               const Resource& queue_pair)
        : Resource(owner), manager_(manager), id_(id), queue_pair_(&queue_pair) {}
    ~Connection() override { release(); }

    std::optional<verbs::ConnectionName> name() const override {
        const Exchange* exchange = is_live() ? manager_.find(id_) : nullptr;
        if (exchange == nullptr || exchange->state() != Exchange::State::established) {
            return std::nullopt;
        }
        return exchange->name();
    }

private:
    bool depends_on(const Resource& other) const override { return &other == queue_pair_; }

    void on_release() override {
        if (Exchange* exchange = manager_.find(id_)) {
            exchange->abandon();
        }
    }

    ConnectionManager& manager_;
    uint32_t id_;
    const Resource* queue_pair_;
};

class ConnectRequest final : public verbs::ConnectRequest, public Resource {
public:
    ConnectRequest(ResourceOwner& owner, ConnectionManager& manager, uint32_t id,
                   const IpAddress& peer, const Request& request)
        : Resource(owner),
          manager_(manager),
          id_(id),
          peer_(peer),
          private_data_(request.private_data) {}
    ~ConnectRequest() override { release(); }

    IpAddress peer() const override { return peer_; }
    ConstBytes private_data() const override { return private_data_; }

    Result<std::unique_ptr<verbs::Connection>> accept(
        verbs::QueuePair& handle, const verbs::ConnectionOptions& options,
        verbs::ConnectionObserver& observer) override {
        TWINPATH_TRY(check_live());
        Exchange* exchange = undecided();
        if (exchange == nullptr) {
            return Error{Errc::invalid_state,
                         "the request has been answered, or the peer has given up; drop it"};
        }
        const Result<QueuePair*> queue_pair =
            check_end(resource_owner(), handle, options, verbs::kMaxAcceptData);
        TWINPATH_TRY(queue_pair);
        exchange->accept(**queue_pair, options, observer);
        return std::make_unique<Connection>(resource_owner(), manager_, id_, **queue_pair);
    }

    void reject(ConstBytes private_data) override {
        if (Exchange* exchange = undecided()) {
            exchange->reject(private_data);
        }
    }

private:
    void on_release() override { reject({}); }

    Exchange* undecided() {
        Exchange* exchange = is_live() ? manager_.find(id_) : nullptr;
        const bool is_open = exchange != nullptr && exchange->state() == Exchange::State::deciding;
        return is_open ? exchange : nullptr;
    }

    ConnectionManager& manager_;
    uint32_t id_;
    IpAddress peer_;
    decltype(Request::private_data) private_data_;
};

class Listener final : public verbs::Listener, public Resource {
public:
    Listener(ResourceOwner& owner, ConnectionManager& manager, uint16_t port,
             verbs::ConnectRequestHandler on_request)
        : Resource(owner), manager_(manager), port_(port) {
        manager.add_listener(port, [&owner, &manager, handler = std::move(on_request)](
                                       uint32_t id, const IpAddress& peer, const Request& request) {
            handler(std::make_unique<ConnectRequest>(owner, manager, id, peer, request));
        });
    }
    ~Listener() override { release(); }

private:
    void on_release() override { manager_.remove_listener(port_); }

    ConnectionManager& manager_;
    uint16_t port_;
};

}  // namespace

Result<std::unique_ptr<verbs::Connection>> connect(ResourceOwner& owner, ConnectionManager& manager,
                                                   verbs::QueuePair& queue_pair,
                                                   const verbs::ConnectOptions& options,
                                                   verbs::ConnectionObserver& observer) {
    const Result<QueuePair*> own =
        check_end(owner, queue_pair, options.connection, verbs::kMaxRequestData);
    TWINPATH_TRY(own);
    TWINPATH_TRY(check_mtu(options.max_mtu));
    TWINPATH_TRY(check_range("the ACK timeout code", options.ack_timeout_code, 0, kMaxTimerCode));
    TWINPATH_TRY(
        check_range("the peer's retry count", options.peer_retry_count, 0, kMaxRetryCount));
    if (options.remote.address.is_unspecified() || options.timeout <= Duration::zero()) {
        return Error{Errc::invalid_argument,
                     "the peer's address or the timeout is zero; give both a value"};
    }
    const Result<verbs::Mtu> mtu = find_route(owner.engine().port.link(), options.remote.address);
    TWINPATH_TRY(mtu);

    const uint32_t id = manager.open_exchange(options.remote.address);
    manager.find(id)->connect(**own, options, std::min(*mtu, options.max_mtu), observer);
    return std::make_unique<Connection>(owner, manager, id, **own);
}

Result<std::unique_ptr<verbs::Listener>> listen(ResourceOwner& owner, ConnectionManager& manager,
                                                uint16_t port,
                                                verbs::ConnectRequestHandler on_request) {
    TWINPATH_TRY(check_range("the port", port, 1, UINT16_MAX));
    if (!on_request) {
        return Error{Errc::invalid_argument, "the listener has no handler; give it one"};
    }
    if (manager.has_listener(port)) {
        return Error{Errc::in_use,
                     fmt::format("port {} of {} has a listener already; choose another port", port,
                                 owner.engine().port.link().address().to_string())};
    }
    return std::make_unique<Listener>(owner, manager, port, std::move(on_request));
}

}  // namespace twinpath::emu::cm
