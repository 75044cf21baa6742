#pragma once

#include <string>
#include <vector>

#include "transport/io/address.hpp"
#include "transport/scsi/codes.hpp"
#include "transport/srp/information_units.hpp"

namespace twinpath::scsi {

// A target port, as ALUA names it.
struct AluaPort {
    bool operator==(const AluaPort&) const = default;

    uint16_t group = 0;
    uint16_t relative_port = 0;
};

// What one path has learnt of one logical unit.
struct LunInfo {
    bool can_be_activated() const { return has_explicit_alua && access == AccessState::standby; }
    // A name for one of several LUNs that have the same WWID.
    std::string numbered_wwid() const;

    srp::Lun lun{};
    bool is_disk = false;
    std::string vendor;
    std::string product;
    std::string wwid;  // empty if the unit has no identifier of its own
    // A hash of all its designators, which may differ where the WWID does not.
    uint64_t designators = 0;
    // Whether the designators can tell it from other units.
    bool is_unique = false;
    bool shares_wwid = false;  // with another LUN of this path

    uint64_t blocks = 0;  // 0 if the port would not tell
    uint32_t block_size = 0;
    bool read_only = false;
    bool is_thin = false;
    bool unmapped_reads_zero = false;
    // Unless the unit says otherwise, it is taken to cache writes and to know no FUA.
    bool caches_writes = true;
    bool supports_fua = false;

    // In blocks, and 0 where the unit states none.
    uint32_t max_transfer = 0;
    uint32_t max_unmap = 0;
    uint32_t max_write_same = 0;

    bool has_implicit_alua = false;
    bool has_explicit_alua = false;
    AluaPort port;                    // the one that this path reaches
    std::vector<AluaPort> all_ports;  // through which the unit says that it can be reached
    AccessState access = AccessState::optimized;
};

// What Twinpath's target says of its process.
struct NodeInfo {
    bool serves(const Endpoint& portal) const { return std::ranges::count(portals, portal) > 0; }

    uint64_t instance = 0;
    std::vector<Endpoint> portals;
};

// Each takes the bytes that a command returned, and leaves alone what they do not cover.
std::vector<srp::Lun> parse_lun_list(ConstBytes data);
size_t parse_lun_count(ConstBytes data);  // also of those that did not fit
void parse_inquiry(ConstBytes data, LunInfo& info);
void parse_identification(ConstBytes data, LunInfo& info);
void parse_capacity(ConstBytes data, LunInfo& info);
void parse_block_limits(ConstBytes data, LunInfo& info);
void parse_caching_mode(ConstBytes data, LunInfo& info);
void parse_port_groups(ConstBytes data, LunInfo& info);
std::optional<NodeInfo> parse_node(ConstBytes data);

// Marks those of one path's LUNs whose identifiers collide.
void mark_shared_identifiers(std::vector<LunInfo>& luns);

}  // namespace twinpath::scsi
