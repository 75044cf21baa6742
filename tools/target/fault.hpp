#pragma once

#include <optional>
#include <span>
#include <string>

#include "transport/io/result.hpp"
#include "transport/io/time.hpp"
#include "transport/scsi/codes.hpp"

namespace twinpath::target {

enum class FaultKind {
    // The next modifying command waits, with all its data, just before the store. A fence or an
    // abort cancels it. Otherwise it lands on release, even if its channel has gone.
    hold_write,
    release,
    slow,               // each command that uses the store first waits for `delay`
    medium_error,       // reads and writes fail
    busy,               // commands get the status BUSY
    credit_starvation,  // no credit is returned
    logout,             // channels get T_LOGOUT and are closed
    lose_write,         // the next write over data that is not all zeros is acknowledged, not done
    alua,               // a port group is transitioning for `delay`, and then takes `access_state`
};

constexpr bool strikes_once(FaultKind kind) {
    return kind == FaultKind::hold_write || kind == FaultKind::lose_write;
}

struct TargetFault {
    FaultKind kind{};
    // Empty means all. Ports count from 0, in the order in which they were added.
    std::optional<uint32_t> lun;
    std::optional<uint32_t> port;
    // Empty means until clear_faults(). When it ends, a held write is released and an access
    // state returns to what it was.
    std::optional<Duration> duration;
    uint32_t count = 1;  // how many writes to hold or lose
    Duration delay{};
    scsi::AccessState access_state = scsi::AccessState::optimized;
};

// Takes one of these, in any letter case, then any of "lun N", "port N" and "for TIME":
//   hold-write [count N] | release | lose-write [count N]
//   slow TIME | medium-error | busy | starve-credits | logout
//   alua optimized|non-optimized|standby|unavailable|transitioning [after TIME]
Result<TargetFault> parse_target_fault(std::span<const std::string> words);

// In the words that parse_target_fault() takes.
std::string describe(const TargetFault& fault);

}  // namespace twinpath::target
