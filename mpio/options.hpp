#pragma once

#include <array>
#include <map>
#include <set>

#include "initiator/scsi/lun_info.hpp"
#include "initiator/session.hpp"

namespace twinpath::mpio {

enum class Policy { service_time, round_robin, least_queue, least_bytes, weighted, failover };
enum class FenceMethod { automatic, relogin, drain, reset, none };

// In the order of the enumerators.
inline constexpr std::array<std::string_view, 6> kPolicyNames{
    "service-time", "round-robin", "least-queue", "least-bytes", "weighted", "failover"};
inline constexpr std::array<std::string_view, 5> kFenceNames{"auto", "relogin", "drain", "reset",
                                                             "none"};

std::string_view name_of(Policy policy);
std::string_view name_of(FenceMethod method);
Result<Policy> parse_policy(std::string_view name);
Result<FenceMethod> parse_fence_method(std::string_view name);

struct PathSettings {
    // Only the working paths of the highest priority carry I/O.
    uint32_t priority = 0;
    uint32_t weight = 1;  // for Policy::weighted
    std::optional<srp::PortId> initiator_id;
    // Among the paths as they were given. Of two copies of a disk, the earlier path's is used.
    size_t place = 0;
};

// What one disk does differently from the others.
struct DiskSettings {
    bool apply_to(const std::string& disk_name, const scsi::LunInfo& lun) const;

    std::string name;  // a LUN in decimal, or a WWID in lower case
    std::optional<Policy> policy;
    std::optional<std::optional<Duration>> no_path_timeout;
    bool read_only = false;
    bool is_one_medium = false;
};

struct Options {
    bool may_write() const { return !read_only || !written_disks.empty(); }
    // Whether several of Twinpath's targets may serve one disk.
    bool may_join_targets() const {
        return is_one_medium || std::ranges::any_of(disks, &DiskSettings::is_one_medium);
    }
    // With the settings of every entry in `disks` that names this one; later ones win.
    Options for_disk(const std::string& name, const scsi::LunInfo& lun) const;

    Policy policy = Policy::service_time;
    FenceMethod fence = FenceMethod::automatic;
    bool read_only = false;
    // By WWID. They are in use for writing already, which no setting undoes.
    std::set<std::string> written_disks;
    // The user's word that all paths which show a disk's WWID and size reach one medium.
    bool is_one_medium = false;
    // No disk is made until Multipath::form_disks(), so that it does not matter which path is
    // first.
    bool defers_disks = false;
    // Connections from each HCA to each portal. Each is a path, with its own initiator port ID.
    uint32_t channels = 1;

    // How long a path may be silent while another to the same target answers. If empty, it
    // follows the round trip; see SilenceJudge.
    std::optional<Duration> path_timeout;
    // How long it may be silent when no other answers either.
    Duration stall_timeout = 5s;
    // How long I/O waits for a path. Empty means for ever.
    std::optional<Duration> no_path_timeout = 60s;
    // How long a packet can stay in the network, for FenceMethod::reset.
    Duration packet_lifetime = 500ms;
    // How long a path that has come back is kept as a last resort. Empty means until reinstated.
    std::optional<Duration> failback_delay = 0s;

    // The portal and the nexus are filled in for each path. The epoch should rise across restarts,
    // as the microseconds of a wall clock do.
    initiator::SessionOptions session;
    std::map<std::string, PathSettings> paths;  // by path ID
    std::vector<DiskSettings> disks;
};

}  // namespace twinpath::mpio
