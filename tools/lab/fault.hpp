#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transport/io/result.hpp"
#include "transport/io/time.hpp"

namespace twinpath::lab {

constexpr std::string_view kTarget = "target";
constexpr std::string_view kAllHcas = "all";
constexpr std::string_view kAnyHca = "any";  // one that the seed picks

// Anything that `twinpath fault` or a scenario can do, to an HCA or to the target.
struct Fault {
    enum class Kind {
        link,     // see emu::LinkFault
        target,   // see target::TargetFault
        remove,   // the HCA is pulled out, and put back when the fault ends
        freeze,   // the target's process is stopped
        crash,    // it is killed, and started again when the fault ends
        restart,  // it is asked to end, and started again
        release,  // what is held goes on its way
        clear,    // every fault of the subject ends
    };

    const std::string& name() const { return words.front(); }
    bool is_on_target() const { return subject == kTarget; }
    bool mends() const { return kind == Kind::release || kind == Kind::clear; }
    bool needs_target_process() const { return kind == Kind::freeze || ends_target_process(); }
    bool ends_target_process() const { return kind == Kind::crash || kind == Kind::restart; }
    std::string to_string() const;

    std::string subject;  // an HCA's name, or one of the three above
    Kind kind = Kind::link;
    std::vector<std::string> words;  // those after the subject, in lower case
    std::string spelling;  // the same as it is shown, where that differs: "10M" is not "10m"
    // Zero for what strikes once. Empty for what lasts until it is mended.
    std::optional<Duration> duration;
    bool can_fail_paths = true;
    uint32_t writes_awaited = 0;  // to hold or to lose
    size_t line = 0;              // in the scenario, or 0
    std::optional<uint32_t> lun;
    std::optional<uint32_t> port;
};

// "hca" and a number.
bool is_hca_name(std::string_view word);

// SUBJECT KIND [VALUE]..., in any letter case.
Result<Fault> parse_fault(std::span<const std::string> words);

}  // namespace twinpath::lab
