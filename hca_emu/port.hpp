#pragma once

#include "hca_emu/counters.hpp"
#include "hca_emu/link/link.hpp"
#include "hca_emu/memory/memory_view.hpp"
#include "hca_emu/wire/packet.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::emu {

class Port;

enum class SendOutcome {
    more,     // call again
    idle,     // there is nothing to send for now
    blocked,  // the link refused the packet
};

// A source of packets, which the port asks for one at a time when its turn comes.
class Sender : public ListHook, Pinned {
public:
    // Acknowledgements go after the data, which then forms long runs of packets of one size.
    enum class Kind { data, acknowledgements };

    Sender(Port& port, Kind kind, std::function<SendOutcome()> send_one)
        : port_(port), kind_(kind), send_one_(std::move(send_one)) {}

    // Asks for turns until it is idle, from the end of this pass of the loop.
    void wake();
    void cancel() { unlink(); }

private:
    friend class Port;

    Port& port_;
    Kind kind_;
    std::function<SendOutcome()> send_one_;
};

// The sending half of the HCA's port. It shares the link fairly between senders.
class Port : Pinned {
public:
    Port(Scheduler& scheduler, std::unique_ptr<Link> link, Counters& counters);

    Link& link() const { return *link_; }
    verbs::Mtu active_mtu() const;

    // False if the link has no room.
    bool send(const IpAddress& destination, const wire::Headers& headers, Pieces payload = {});
    // The link has room again.
    void resume() { transmit_.schedule(); }

    // The requesters that have work under way, and so share the link's receive capacity.
    uint32_t busy_requesters() const { return busy_requesters_; }
    void add_busy_requester() { ++busy_requesters_; }
    void remove_busy_requester() { --busy_requesters_; }

private:
    friend class Sender;
    friend class InvitationShare;

    void transmit();
    static bool serve(IntrusiveList<Sender>& senders);

    std::unique_ptr<Link> link_;
    Counters& counters_;
    IntrusiveList<Sender> data_senders_;
    IntrusiveList<Sender> ack_senders_;
    Deferred transmit_;
    bool was_blocked_ = false;
    uint32_t busy_requesters_ = 0;
    uint32_t invitation_shares_ = 0;
    std::vector<ConstBytes> pieces_;
};

// Hardware sends what it has been asked for at line rate, with no window. So the connections to
// such peers divide what the link can take at once, and each asks for no more than its share.
class InvitationShare : Pinned {
public:
    explicit InvitationShare(Port& port) : port_(port) { ++port_.invitation_shares_; }
    ~InvitationShare() { --port_.invitation_shares_; }

    size_t bytes() const { return port_.link().burst_capacity() / port_.invitation_shares_; }

private:
    Port& port_;
};

}  // namespace twinpath::emu
