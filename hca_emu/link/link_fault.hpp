#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "transport/io/result.hpp"
#include "transport/io/time.hpp"

namespace twinpath::emu {

enum class FaultKind {
    down,        // the carrier is lost, and that is reported
    cut,         // every packet vanishes, and nothing is reported
    loss,        // `probability`
    delay,       // `time`, give or take up to `jitter`; packets stay in order
    reorder,     // `probability` that a packet falls behind those that follow it
    duplicate,   // `probability`
    corrupt,     // `probability` of one flipped bit
    bandwidth,   // `bytes` a second
    drop_large,  // packets of more than `bytes` vanish
    flap,        // down for the first half of every `time`, and up for the second
    hold,        // packets are kept until they are released
    qp_error,    // the HCA's connected queue pairs fail, once
};

// As seen from the link that has the fault. The carrier has no direction.
enum class FaultDirection { both, in, out };

struct LinkFault {
    // In the form that parse_link_fault() reads: "loss 1% out for 2s".
    std::string to_string() const;

    bool operator==(const LinkFault&) const = default;

    FaultKind kind = FaultKind::cut;
    FaultDirection direction = FaultDirection::both;
    double probability = 0;
    Duration time{};
    Duration jitter{};
    uint64_t bytes = 0;
    std::optional<Duration> duration = std::nullopt;  // after which the fault ends
    std::optional<uint64_t> seed = std::nullopt;      // starts the link's random choices afresh
};

Result<uint64_t> parse_seed(std::string_view text);

// KIND [VALUE] [jitter TIME] [in|out|both] [for TIME] [seed N], in any order after KIND.
Result<LinkFault> parse_link_fault(std::span<const std::string> words);

}  // namespace twinpath::emu
