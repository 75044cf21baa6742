#pragma once

#include "hca_emu/work_queues.hpp"

namespace twinpath::emu {

// The transport of an unreliable datagram queue pair.
class DatagramService : Pinned {
public:
    DatagramService(WorkQueues& queues, verbs::QKey queue_key);

    verbs::Mtu mtu() const { return mtu_; }

    void set_queue_key(verbs::QKey queue_key) { queue_key_ = queue_key; }
    void start_sending(verbs::Psn first_psn) { next_psn_ = first_psn; }
    Result<void> check(const verbs::SendRequest& request) const;
    void on_posted() { sender_.wake(); }
    // `size` is that of the whole packet.
    void on_datagram(const IpAddress& source, const wire::Packet& packet, size_t size);

private:
    SendOutcome send_one();

    WorkQueues& queues_;
    Engine& engine_;
    verbs::QKey queue_key_;
    verbs::Mtu mtu_;
    verbs::Psn next_psn_;
    Sender sender_;
};

}  // namespace twinpath::emu
