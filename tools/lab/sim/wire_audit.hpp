#pragma once

#include <map>

#include "hca_emu/wire/packet.hpp"
#include "tools/lab/sim/cluster.hpp"

namespace twinpath::sim {

// Reads every packet that an HCA sends, and holds the host's logins and commands to the rules.
class WireAudit : Pinned {
public:
    WireAudit(const Scheduler& scheduler, Judge& judge, const Cluster& cluster, bool traces_packets)
        : scheduler_(scheduler),
          judge_(judge),
          cluster_(cluster),
          traces_packets_(traces_packets) {}

    void on_sent(const IpAddress& source, const emu::OutboundPacket& sent);

    uint64_t packets() const { return packets_; }
    // Of the time, base header and size of every packet.
    uint64_t digest() const { return digest_; }

private:
    struct CommandStart;

    struct Connection {
        uint32_t id = 0;  // the target's communication ID
        std::map<uint64_t, verbs::Psn> psn_by_tag;
    };

    void note_new_connection(const IpAddress& source, ConstBytes datagram);
    void check_login(const SimHca& hca, ConstBytes datagram);
    void check_command(const SimHca& hca, const IpAddress& destination,
                       const emu::wire::Packet& packet);
    void check_count();
    void check_mapping(const SimHca& hca, const CommandStart& command, ConstBytes iu);
    std::vector<ConstBytes> buffers_for(const CommandStart& command) const;

    const Scheduler& scheduler_;
    Judge& judge_;
    const Cluster& cluster_;
    bool traces_packets_;
    uint64_t packets_ = 0;
    uint64_t digest_ = 0;
    uint64_t disk_commands_ = 0;
    // By the target's address and queue pair.
    std::map<std::pair<uint32_t, verbs::QpNumber>, Connection> connections_;
};

}  // namespace twinpath::sim
