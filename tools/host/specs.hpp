#pragma once

#include "mpio/options.hpp"
#include "tools/target/options.hpp"

// Paths and LUNs as a user writes them.
namespace twinpath::host {

Result<uint32_t> parse_number(std::string_view text, uint32_t lowest, uint32_t highest);

// Whether a path or a LUN is followed by ",key=...".
bool has_setting(std::string_view spec, std::string_view key);

struct PathSpec {
    // LOCAL_IP,TARGET_IP[:PORT][,priority=N][,weight=N][,initiator-id=ID][,target-id=ID]
    static Result<PathSpec> parse(std::string_view text);

    IpAddress local;
    Endpoint portal;
    mpio::PathSettings settings;
    std::optional<srp::PortId> target_id;
};

// "priority=N" or "weight=N"
Result<void> apply_path_setting(std::string_view setting, mpio::PathSettings& settings);

// A time, or the word `never`, which gives none.
Result<std::optional<Duration>> parse_time_or(std::string_view never, std::string_view text);

// LUN|WWID[,policy=NAME][,no-path-timeout=T|forever][,read-only]
Result<mpio::DiskSettings> parse_disk_settings(std::string_view text);

// 32 hex digits, or the 16 of a GUID that is also the extension, as with Linux and Twinpath.
Result<srp::PortId> parse_target_id(std::string_view text);

Result<uint32_t> parse_block_size(std::string_view text);

struct LunSpec {
    // FILE|mem:SIZE[,size=SIZE][,block-size=512|4096][,read-only], over `defaults`.
    static Result<LunSpec> parse(std::string_view text, const LunSpec& defaults);

    std::optional<std::string> file;  // else it is in memory
    std::optional<uint64_t> size;     // of the memory, or of a file that is to be created
    target::LunOptions options;
};

}  // namespace twinpath::host
