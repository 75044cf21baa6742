#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "transport/io/time.hpp"

// What has happened to this process's paths, disks and channels. Any thread may call these. Not
// for the I/O path: they lock and allocate.
namespace twinpath::events {

enum class Kind {
    path_up,
    path_suspect,  // silent, so new I/O avoids it
    path_answers,  // no longer suspect
    path_failed,
    path_disabled,
    path_held_out,
    command_timeout,
    disk_added,
    disk_no_path,
    disk_has_path,
    fence_started,
    fence_finished,
    lun_reset,
    cache_lost,
    key_lost,
    login,  // this and the next three are a target's
    login_rejected,
    channel_closed,
    store_failed,
    admin,  // a command changed something; this includes faults
};
constexpr size_t kKinds = static_cast<size_t>(Kind::admin) + 1;

// Of each kind, so that a flood of one pushes out no other.
constexpr size_t kKeptOfEachKind = 256;

// "path_up"
std::string_view name_of(Kind kind);
// "debug", "info", "warning" or "error"
std::string_view level_of(Kind kind);

// Either may be empty.
struct Subject {
    std::string path;  // its ID; at a target, the peer's address
    std::string disk;  // its WWID
};

struct Event {
    uint64_t sequence = 0;  // from 1
    Instant at;             // on the clock of every EventLoop, CLOCK_MONOTONIC
    std::chrono::system_clock::time_point time;
    Kind kind = Kind::admin;
    Subject subject;
    std::string message;
};

// Also writes the message to the log, at the kind's level.
void record(Kind kind, Subject subject, std::string_view message);

// Those still kept that came after `sequence`, oldest first.
std::vector<Event> since(uint64_t sequence);

// How many there have ever been.
uint64_t count(Kind kind);

}  // namespace twinpath::events
