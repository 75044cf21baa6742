#pragma once

#include <rdma/rdma_cma.h>

#include "hca_emu/cm/connection_manager.hpp"

namespace twinpath::preload {

class Identifier;

// The dealings of one ID with one peer. Destroying it tells the peer that they are over. All of it
// is for the thread that has the turn. What does not apply, or not at present, is refused.
class Handshake : Pinned {
public:
    virtual ~Handshake() = default;

    // Gives the depths of READs that the peer has asked for.
    virtual rdma_conn_param suggestion() const { return {}; }
    virtual Result<void> accept(const rdma_conn_param& own) = 0;
    virtual Result<void> reject(ConstBytes private_data) = 0;

    virtual Result<void> establish() { return not_a_connection(); }
    // The peer's data has come, though its confirmation has not.
    virtual Result<void> note_established() { return not_a_connection(); }
    // Returns whether an event will follow.
    virtual Result<bool> disconnect() { return not_a_connection(); }
    // Fills in what takes the queue pair to `attributes.qp_state`, and returns its mask.
    virtual Result<int> describe_transition(ibv_qp_attr& /*attributes*/) const {
        return not_a_connection();
    }

private:
    static Error not_a_connection() {
        return {Errc::invalid_argument, "an ID of the UDP port space has no connection"};
    }
};

// For the TCP port space, and RC.
Result<std::unique_ptr<Handshake>> request_connection(Identifier& id, const rdma_conn_param& own);
// Posts the request's event to `listener`, as does the next.
std::unique_ptr<Handshake> hold_connection(Identifier& id, Identifier& listener, uint32_t exchange,
                                           const emu::cm::Request& request);

// For the UDP port space, and UD.
std::unique_ptr<Handshake> hold_lookup(Identifier& id, Identifier& listener,
                                       const emu::cm::DatagramDirectory::Inquiry& inquiry,
                                       const emu::cm::LookupRequest& request);
Result<std::unique_ptr<Handshake>> request_lookup(Identifier& id, const rdma_conn_param& own);

// Refuses more than `limit` bytes.
Result<ConstBytes> private_data_of(const rdma_conn_param& own, size_t limit);

}  // namespace twinpath::preload
