#pragma once

#include "mpio/options.hpp"
#include "tools/host/settings.hpp"

// Paths and disks as a user writes them.
namespace twinpath::stack {

struct PathSpec {
    // [LOCAL_IP,]TARGET_IP[:PORT][,priority=N][,weight=N][,initiator-id=ID][,target-id=ID]
    static Result<PathSpec> parse(std::string_view text);

    bool lacks_route() const { return follows_route && local.is_unspecified(); }

    IpAddress local;
    Endpoint portal;
    mpio::PathSettings settings;
    std::optional<srp::PortId> target_id;
    // No local address was given. `local` is unspecified until a route has told it.
    bool follows_route = false;
};

// "priority=N" or "weight=N"
Result<void> apply_path_setting(std::string_view setting, mpio::PathSettings& settings);

// A time, or the word `never`, which gives none.
Result<std::optional<Duration>> parse_time_or(std::string_view never, std::string_view text);

// A LUN or a WWID, spelt as status shows it.
Result<std::string> parse_disk_name(std::string_view text);

// LUN|WWID[,policy=NAME][,no-path-timeout=T|forever][,read-only]
Result<mpio::DiskSettings> parse_disk_settings(std::string_view text);

// 32 hex digits, or the 16 of a GUID that is also the extension, as with Linux and Twinpath.
Result<srp::PortId> parse_target_id(std::string_view text);

}  // namespace twinpath::stack
