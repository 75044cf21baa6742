#include "tools/lab/fault.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "hca_emu/link/link_fault.hpp"
#include "tools/target/fault.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::lab {
namespace {

// The kinds that neither a link nor the target's own parser knows.
struct OwnKind {
    std::string_view name;
    Fault::Kind kind;
    bool is_on_target = false;
    bool lasts = false;
};

constexpr auto kOwnKinds = std::to_array<OwnKind>({
    {.name = "remove", .kind = Fault::Kind::remove, .lasts = true},
    {.name = "release", .kind = Fault::Kind::release},
    {.name = "clear", .kind = Fault::Kind::clear},
    {.name = "freeze", .kind = Fault::Kind::freeze, .is_on_target = true, .lasts = true},
    {.name = "crash", .kind = Fault::Kind::crash, .is_on_target = true, .lasts = true},
    {.name = "restart", .kind = Fault::Kind::restart, .is_on_target = true},
    {.name = "clear", .kind = Fault::Kind::clear, .is_on_target = true},
});

Result<void> parse_own_kind(const OwnKind& own, Fault& fault) {
    fault.kind = own.kind;
    if (fault.words.size() == 1) {
        fault.duration = own.lasts ? std::nullopt : std::optional(Duration::zero());
        return {};
    }
    if (own.lasts && fault.words.size() == 3 && fault.words[1] == "for") {
        TWINPATH_ASSIGN(fault.duration, parse_duration(fault.words[2]));
        if (fault.duration > Duration::zero()) {
            return {};
        }
    }
    return Error{Errc::invalid_argument, fmt::format("{} will not do; write it like: {} {}{}",
                                                     quoted_text(fault.to_string()), fault.subject,
                                                     own.name, own.lasts ? " [for 2s]" : "")};
}

// The other parsers list only their own kinds.
Error with_own_kinds(Error error, const Fault& fault) {
    if (error.message.find("one of") != std::string::npos) {
        for (const OwnKind& own : kOwnKinds) {
            if (own.is_on_target == fault.is_on_target()) {
                error.message += fmt::format(", {}", own.name);
            }
        }
    }
    return error;
}

Result<void> parse_link_kind(Fault& fault) {
    const Result<emu::LinkFault> parsed = emu::parse_link_fault(fault.words);
    if (!parsed) {
        return with_own_kinds(parsed.error(), fault);
    }
    fault.spelling = parsed->to_string();
    fault.duration = parsed->kind == emu::FaultKind::qp_error ? Duration::zero() : parsed->duration;
    return {};
}

Result<void> parse_target_kind(Fault& fault) {
    using target::FaultKind;
    const Result<target::TargetFault> parsed = target::parse_target_fault(fault.words);
    if (!parsed) {
        return with_own_kinds(parsed.error(), fault);
    }
    const bool is_momentary =
        parsed->kind == FaultKind::logout || parsed->kind == FaultKind::lose_write;
    fault.kind = parsed->kind == FaultKind::release ? Fault::Kind::release : Fault::Kind::target;
    fault.duration = is_momentary ? Duration::zero() : parsed->duration;
    fault.can_fail_paths = parsed->kind == FaultKind::logout;
    fault.writes_awaited = target::strikes_once(parsed->kind) ? parsed->count : 0;
    fault.lun = parsed->lun;
    fault.port = parsed->port;
    return {};
}

}  // namespace

std::string Fault::to_string() const {
    if (!spelling.empty()) {
        return subject + " " + spelling;
    }
    std::string text = subject;
    for (const std::string& word : words) {
        text += " " + word;
    }
    return text;
}

bool is_hca_name(std::string_view word) {
    constexpr std::string_view kPrefix = "hca";
    return word.starts_with(kPrefix) && word.size() > kPrefix.size() &&
           word.find_first_not_of("0123456789", kPrefix.size()) == std::string_view::npos;
}

Result<Fault> parse_fault(std::span<const std::string> words) {
    if (words.size() < 2) {
        return Error{Errc::invalid_argument, "name what to break and how, as in 'hca0 cut'"};
    }
    Fault fault{.subject = lower_case(words.front())};
    std::ranges::transform(words.subspan(1), std::back_inserter(fault.words), lower_case);
    if (!is_hca_name(fault.subject) && !fault.is_on_target() && fault.subject != kAllHcas &&
        fault.subject != kAnyHca) {
        return Error{Errc::invalid_argument,
                     "there is no HCA named " + quoted_text(words.front()) +
                         "; write hca0, hca1 and so on, or all, any or target"};
    }
    const auto* own = std::ranges::find_if(kOwnKinds, [&](const OwnKind& kind) {
        return kind.name == fault.name() && kind.is_on_target == fault.is_on_target();
    });
    if (own != kOwnKinds.end()) {
        TWINPATH_TRY(parse_own_kind(*own, fault));
    } else {
        TWINPATH_TRY(fault.is_on_target() ? parse_target_kind(fault) : parse_link_kind(fault));
    }
    if (fault.kind == Fault::Kind::remove && fault.subject == kAllHcas) {
        return Error{Errc::invalid_argument, "only one HCA can be out at a time; name it"};
    }
    return fault;
}

}  // namespace twinpath::lab
