#pragma once

#include <list>

#include "tools/preload/cm/handshake.hpp"
#include "tools/preload/cm/listener.hpp"
#include "tools/preload/cm/place.hpp"

namespace twinpath::preload {

// The rsockets of the real librdmacm run on our IDs, and look at these fields of its own.
struct IdForRsockets : rdma_cm_id {
    std::array<void*, 3> null_pointers{};
    std::array<int, 2> unused{};
    int synchronous = 0;
};

// An RDMA-CM ID. But for its accessors, it is for the thread that has the turn.
class Identifier final : public IdForRsockets, Pinned {
public:
    static Identifier& of(rdma_cm_id* id) { return static_cast<Identifier&>(*id); }
    // Without a channel it is synchronous, and has one of its own.
    static Result<Identifier*> create(Process& process, rdma_event_channel* events,
                                      void* user_context, rdma_port_space space);
    // Waits until the program has acknowledged its events.
    void destroy();

    Process& process() const { return process_; }
    bool is_synchronous() const { return synchronous != 0; }
    TakenEvents& taken_events() { return taken_events_; }
    Place& place() { return place_; }
    uint8_t ack_timeout_code() const;
    bool has_own_ack_timeout() const { return ack_timeout_code_.has_value(); }
    // What rdma_get_request() is to make for each new ID.
    std::optional<ibv_qp_init_attr>& queue_pair_of_requests() { return queue_pair_of_requests_; }

    Result<void> move_to_channel(rdma_event_channel* events);
    Result<void> set_option(int level, int name, ConstBytes value);

    Result<void> bind(const sockaddr* address);
    // Their outcome is an event.
    Result<void> resolve_address(const sockaddr* source, const sockaddr* destination);
    Result<void> resolve_route(verbs::Mtu largest = verbs::Mtu::b4096);
    Result<void> connect(const rdma_conn_param& own);
    // For a request that found no listener. Returns false if it has been sent again already.
    bool try_once_more();

    Result<void> listen();
    void begin(std::unique_ptr<Handshake> handshake);
    Result<Handshake*> handshake() const;

    // Fills in the ID and the private data. A request goes to `listener`.
    void post(rdma_cm_event news, ConstBytes private_data = {}, Identifier* listener = nullptr);

private:
    enum class Stage { idle, bound, address_resolved, route_resolved, listening, with_peer };

    Identifier(Process& process, void* user_context, rdma_port_space space);
    ~Identifier() = default;

    Result<void> require(Stage needed, std::string_view otherwise) const;
    Result<void> send_request();
    Result<void> set_path(ConstBytes paths);
    std::deque<std::unique_ptr<CmEvent>> withdraw_events();

    Process& process_;
    std::shared_ptr<Channel> channel_;
    TakenEvents taken_events_;
    Stage stage_ = Stage::idle;
    Place place_;
    std::optional<uint8_t> ack_timeout_code_;
    std::optional<ibv_qp_init_attr> queue_pair_of_requests_;
    std::list<Listener> listeners_;
    std::unique_ptr<Handshake> handshake_;
    rdma_conn_param request_{};
    std::vector<std::byte> request_data_;
    bool has_tried_again_ = false;
    Timer second_try_;
};

// Runs `work` on the ID in a turn. Returns 0, or -1 with errno.
template <typename Work>
int with_id(rdma_cm_id* id, const Work& work, const char* call = __builtin_FUNCTION()) {
    Identifier& own = Identifier::of(id);
    return as_minus_one(own.process().call([&]() -> Result<void> { return work(own); }), call);
}

}  // namespace twinpath::preload
