#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "transport/verbs/queues.hpp"

namespace twinpath::verbs {

// What RDMA-CM leaves to the consumer in each message. The receiver may get it padded with zeros.
constexpr size_t kMaxRequestData = 56;
constexpr size_t kMaxAcceptData = 196;
constexpr size_t kMaxRejectData = 148;

// In RDMA-CM's TCP port space.
constexpr uint64_t service_id_of(uint16_t port) {
    return 0x01060000 + port;
}

// CM REJ reasons. A peer may send others.
enum class RejectReason : uint16_t {
    no_queue_pair = 1,
    no_resources = 3,
    timeout = 4,
    unsupported = 5,
    invalid_communication_id = 6,
    no_listener = 8,
    invalid_transport = 9,
    stale_connection = 10,
    invalid_gid = 12,
    port_and_cm_redirect = 24,
    port_redirect = 25,
    invalid_mtu = 26,
    insufficient_responder_resources = 27,
    consumer = 28,
};

// The reason in words, with the next step.
std::string explain(RejectReason reason);

struct ConnectionOptions {
    ConstBytes private_data;
    uint8_t responder_resources = 16;
    uint8_t initiator_depth = 16;
    // For this end's queue pair, whatever the peer asks for.
    uint8_t retry_count = kRetryForever;
    // While this lives, an emulated HCA treats the connection as Linux treats one that has not
    // been destroyed, whether or not it has ended; see ConnectionQuery.
    std::weak_ptr<const void> anchor;
};

// What the two connection managers call a connection.
struct ConnectionName {
    auto operator<=>(const ConnectionName&) const = default;

    IpAddress peer;
    uint32_t local_id = 0;
    uint32_t remote_id = 0;
    QpNumber remote_queue_pair{};
};

struct ConnectOptions {
    Endpoint remote;
    ConnectionOptions connection;
    // The MTU is the route's, or this if it is smaller.
    Mtu max_mtu = Mtu::b4096;
    // The peer is asked to use these two. This end uses the same timeout.
    uint8_t ack_timeout_code = 14;
    uint8_t peer_retry_count = kRetryForever;
    // How long to keep asking when nothing answers. A peer that says it is busy gets longer.
    Duration timeout = 2s;
};

struct ConnectFailure {
    Error error;  // rejected, timed_out or unreachable
    std::optional<RejectReason> reject_reason;
    std::vector<std::byte> private_data;
};

// Either on_connect_failed(), or on_established() and later perhaps on_disconnected(). The
// accepting end may see completions before on_established(). Each may destroy the Connection.
class ConnectionObserver {
public:
    virtual void on_established(ConstBytes private_data) = 0;
    virtual void on_connect_failed(const ConnectFailure& failure) = 0;
    // The peer disconnected, and the queue pair is now in the error state.
    virtual void on_disconnected() = 0;

protected:
    ~ConnectionObserver() = default;
};

// Destroying it disconnects or gives up, tells the peer, and puts the queue pair in the error
// state, with no further callback. Destroy it before its queue pair.
class Connection : Pinned {
public:
    virtual ~Connection() = default;

    // Once it is established, and only if the provider tells.
    virtual std::optional<ConnectionName> name() const { return std::nullopt; }
};

// A peer's request, which may be kept and answered later. Destroying it unanswered rejects it.
class ConnectRequest : Pinned {
public:
    virtual ~ConnectRequest() = default;

    virtual IpAddress peer() const = 0;
    virtual ConstBytes private_data() const = 0;

    // The queue pair must be in the init state. Fails if the peer has given up meanwhile.
    virtual Result<std::unique_ptr<Connection>> accept(QueuePair& queue_pair,
                                                       const ConnectionOptions& options,
                                                       ConnectionObserver& observer) = 0;
    virtual void reject(ConstBytes private_data) = 0;
};

using ConnectRequestHandler = std::function<void(std::unique_ptr<ConnectRequest>)>;

// Listens until it is destroyed.
class Listener : Pinned {
public:
    virtual ~Listener() = default;
};

}  // namespace twinpath::verbs
