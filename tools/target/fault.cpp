#include "tools/target/fault.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"
#include "transport/io/units.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::target {
namespace {

struct KindSyntax {
    std::string_view name;
    FaultKind kind;
    bool takes_lun = true;
    bool lasts = true;
};

constexpr std::array<KindSyntax, 9> kKinds{{
    {.name = "hold-write", .kind = FaultKind::hold_write},
    {.name = "release", .kind = FaultKind::release, .lasts = false},
    {.name = "slow", .kind = FaultKind::slow},
    {.name = "medium-error", .kind = FaultKind::medium_error},
    {.name = "busy", .kind = FaultKind::busy},
    {.name = "starve-credits", .kind = FaultKind::credit_starvation, .takes_lun = false},
    {.name = "logout", .kind = FaultKind::logout, .takes_lun = false, .lasts = false},
    {.name = "lose-write", .kind = FaultKind::lose_write},
    {.name = "alua", .kind = FaultKind::alua},
}};

constexpr std::array kStates{scsi::AccessState::optimized, scsi::AccessState::non_optimized,
                             scsi::AccessState::standby, scsi::AccessState::unavailable,
                             scsi::AccessState::transitioning};

Error invalid(std::string message) {
    return {Errc::invalid_argument, std::move(message)};
}

Result<KindSyntax> parse_kind(std::string_view word) {
    std::string names;
    for (const KindSyntax& syntax : kKinds) {
        if (lower_case(word) == syntax.name) {
            return syntax;
        }
        names += fmt::format("{}{}", names.empty() ? "" : ", ", syntax.name);
    }
    return invalid(
        fmt::format("{} is no fault of a target; use one of {}", quoted_text(word), names));
}

Result<scsi::AccessState> parse_state(std::string_view word) {
    for (const scsi::AccessState state : kStates) {
        if (lower_case(word) == scsi::describe(state)) {
            return state;
        }
    }
    return invalid(quoted_text(word) +
                   " is no ALUA state; use optimized, non-optimized, standby, unavailable or "
                   "transitioning");
}

Result<uint32_t> parse_number(std::string_view word) {
    const std::optional<uint32_t> number = parse_digits<uint32_t>(word);
    if (!number) {
        return invalid(quoted_text(word) + " is no LUN or port; give a number, counted from 0");
    }
    return *number;
}

Result<uint32_t> parse_count(std::string_view word) {
    constexpr uint32_t kMaxCount = 64;
    Result<uint32_t> count = parse_number(word);
    if (!count || *count == 0 || *count > kMaxCount) {
        return invalid(fmt::format("{} is no count; give 1 to {}", quoted_text(word), kMaxCount));
    }
    return count;
}

template <typename Value, typename Field>
Result<void> assign(const Result<Value>& parsed, Field& field) {
    TWINPATH_TRY(parsed);
    field = *parsed;
    return {};
}

// `words` start with a keyword, which its value should follow.
Result<void> parse_pair(std::span<const std::string> words, const KindSyntax& syntax, bool is_kind,
                        TargetFault& fault) {
    const std::string keyword = lower_case(words[0]);
    const bool is_known = is_kind || keyword == "port" || (keyword == "lun" && syntax.takes_lun) ||
                          (keyword == "for" && syntax.lasts) ||
                          (keyword == "count" && strikes_once(syntax.kind)) ||
                          (keyword == "after" && syntax.kind == FaultKind::alua);
    if (!is_known) {
        return invalid(fmt::format("{} does not take {}; it takes {}port N{}", syntax.name,
                                   quoted_text(words[0]), syntax.takes_lun ? "lun N, " : "",
                                   syntax.lasts ? ", for TIME" : ""));
    }
    if (words.size() < 2) {
        return invalid(fmt::format("'{}' lacks its value; give one after it", keyword));
    }
    if (keyword == "lun" || keyword == "port") {
        return assign(parse_number(words[1]), keyword == "lun" ? fault.lun : fault.port);
    }
    if (keyword == "count") {
        return assign(parse_count(words[1]), fault.count);
    }
    if (keyword == "alua") {
        return assign(parse_state(words[1]), fault.access_state);
    }
    if (keyword == "for") {
        return assign(parse_duration(words[1]), fault.duration);
    }
    return assign(parse_duration(words[1]), fault.delay);
}

}  // namespace

Result<TargetFault> parse_target_fault(std::span<const std::string> words) {
    const Result<KindSyntax> syntax = parse_kind(words.empty() ? std::string_view{} : words[0]);
    TWINPATH_TRY(syntax);
    TargetFault fault{.kind = syntax->kind};
    const bool kind_has_value = fault.kind == FaultKind::slow || fault.kind == FaultKind::alua;
    for (size_t next = kind_has_value ? 0 : 1; next < words.size(); next += 2) {
        TWINPATH_TRY(parse_pair(words.subspan(next), *syntax, next == 0, fault));
    }
    return fault;
}

std::string describe(const TargetFault& fault) {
    std::string text(std::ranges::find(kKinds, fault.kind, &KindSyntax::kind)->name);
    if (fault.kind == FaultKind::slow) {
        text += " " + format_duration(fault.delay);
    }
    if (fault.kind == FaultKind::alua) {
        text += fmt::format(" {}", scsi::describe(fault.access_state));
        text += fault.delay > Duration::zero() ? " after " + format_duration(fault.delay) : "";
    }
    text += fault.count > 1 ? fmt::format(" count {}", fault.count) : "";
    text += fault.lun ? fmt::format(" lun {}", *fault.lun) : "";
    text += fault.port ? fmt::format(" port {}", *fault.port) : "";
    text += fault.duration ? " for " + format_duration(*fault.duration) : "";
    return text;
}

}  // namespace twinpath::target
