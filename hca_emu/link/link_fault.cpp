#include "hca_emu/link/link_fault.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::emu {
namespace {

// Any faster, and flapping would be all that the loop does.
constexpr Duration kShortestFlap = 1ms;

enum class ValueType { none, percentage, time, size, rate };

struct Syntax {
    FaultKind kind;
    std::string_view name;
    ValueType value;
    std::string_view example;
};

constexpr auto kSyntaxes = std::to_array<Syntax>({
    {FaultKind::down, "down", ValueType::none, "down"},
    {FaultKind::cut, "cut", ValueType::none, "cut"},
    {FaultKind::loss, "loss", ValueType::percentage, "loss 1%"},
    {FaultKind::delay, "delay", ValueType::time, "delay 5ms [jitter 1ms]"},
    {FaultKind::reorder, "reorder", ValueType::percentage, "reorder 1%"},
    {FaultKind::duplicate, "duplicate", ValueType::percentage, "duplicate 1%"},
    {FaultKind::corrupt, "corrupt", ValueType::percentage, "corrupt 1%"},
    {FaultKind::bandwidth, "bandwidth", ValueType::rate, "bandwidth 100M"},
    {FaultKind::drop_large, "drop-large", ValueType::size, "drop-large 2K"},
    {FaultKind::flap, "flap", ValueType::time, "flap 500ms"},
    {FaultKind::hold, "hold", ValueType::none, "hold"},
    {FaultKind::qp_error, "qp-error", ValueType::none, "qp-error"},
});

bool has_direction(FaultKind kind) {
    return kind != FaultKind::down && kind != FaultKind::flap && kind != FaultKind::qp_error;
}

Error unknown_kind(std::string_view cause) {
    std::string forms;
    for (const Syntax& syntax : kSyntaxes) {
        forms += fmt::format("{}{}", forms.empty() ? "" : ", ", syntax.example);
    }
    return {Errc::invalid_argument, fmt::format("{}; write one of: {}", cause, forms)};
}

Error misuse(const Syntax& syntax, std::string_view cause) {
    return {Errc::invalid_argument,
            fmt::format("{}; write it like: {}{}{}", cause, syntax.example,
                        has_direction(syntax.kind) ? " [in|out]" : "",
                        syntax.kind == FaultKind::qp_error ? "" : " [for 2s]")};
}

std::optional<FaultDirection> direction_named(std::string_view word) {
    if (word == "in") {
        return FaultDirection::in;
    }
    if (word == "out") {
        return FaultDirection::out;
    }
    if (word == "both") {
        return FaultDirection::both;
    }
    return std::nullopt;
}

template <typename Field, typename Value>
Result<void> assign(Field& field, const Result<Value>& parsed) {
    TWINPATH_TRY(parsed);
    field = *parsed;
    return {};
}

Result<void> parse_value(ValueType type, std::string_view word, LinkFault& fault) {
    constexpr std::string_view kPerSecond = "/s";
    switch (type) {
        case ValueType::none:
            break;
        case ValueType::percentage:
            return assign(fault.probability, parse_percentage(word));
        case ValueType::time:
            return assign(fault.time, parse_duration(word));
        case ValueType::rate:
            if (lower_case(word).ends_with(kPerSecond)) {
                word.remove_suffix(kPerSecond.size());
            }
            [[fallthrough]];
        case ValueType::size:
            return assign(fault.bytes, parse_size(word));
    }
    return {};
}

Result<LinkFault> parse_arguments(const Syntax& syntax, std::span<const std::string> words) {
    LinkFault fault{.kind = syntax.kind};
    bool wants_value = syntax.value != ValueType::none;
    bool allows_direction = has_direction(syntax.kind);
    for (auto word = words.begin(); word != words.end(); ++word) {
        const std::string keyword = lower_case(*word);
        const std::optional<FaultDirection> direction = direction_named(keyword);
        const bool is_duration = keyword == "for" && !fault.duration;
        if (is_duration || (keyword == "jitter" && syntax.kind == FaultKind::delay)) {
            if (++word == words.end()) {
                return misuse(syntax, quoted_text(keyword) + " needs a time");
            }
            const Result<Duration> time = parse_duration(*word);
            TWINPATH_TRY(is_duration ? assign(fault.duration, time) : assign(fault.jitter, time));
        } else if (keyword == "seed" && !fault.seed) {
            if (++word == words.end()) {
                return misuse(syntax, "'seed' needs a number");
            }
            TWINPATH_TRY(assign(fault.seed, parse_seed(*word)));
        } else if (direction && allows_direction) {
            fault.direction = *direction;
            allows_direction = false;
        } else if (!direction && wants_value) {
            TWINPATH_TRY(parse_value(syntax.value, *word, fault));
            wants_value = false;
        } else {
            return misuse(syntax, quoted_text(*word) + " does not belong here");
        }
    }
    if (wants_value) {
        return misuse(syntax, fmt::format("{} needs a value", syntax.name));
    }
    return fault;
}

Result<void> check_ranges(const Syntax& syntax, const LinkFault& fault) {
    if (fault.kind == FaultKind::bandwidth && fault.bytes == 0) {
        return misuse(syntax, "the bandwidth, in bytes a second, must be above 0");
    }
    if (fault.kind == FaultKind::flap && fault.time < kShortestFlap) {
        return misuse(syntax, "the period must be at least " + format_duration(kShortestFlap));
    }
    if (fault.jitter > fault.time) {
        return misuse(syntax, "the jitter cannot be more than the delay");
    }
    if (fault.kind == FaultKind::qp_error && fault.duration) {
        return misuse(syntax, "qp-error strikes once, and has no duration");
    }
    if (fault.duration == Duration::zero()) {
        return misuse(syntax, "a fault must last longer than 0s");
    }
    return {};
}

std::string format_whole_size(uint64_t bytes) {
    constexpr std::array kUnits{"", "K", "M", "G", "T"};
    size_t unit = 0;
    for (; bytes != 0 && bytes % kKiB == 0 && unit + 1 < kUnits.size(); ++unit) {
        bytes /= kKiB;
    }
    return fmt::format("{}{}", bytes, kUnits.at(unit));
}

std::string format_value(ValueType type, const LinkFault& fault) {
    switch (type) {
        case ValueType::none:
            break;
        case ValueType::percentage:
            return fmt::format(" {:g}%", fault.probability * 100);
        case ValueType::time:
            return " " + format_duration(fault.time);
        case ValueType::size:
            return " " + format_whole_size(fault.bytes);
        case ValueType::rate:
            return " " + format_whole_size(fault.bytes) + "/s";
    }
    return {};
}

}  // namespace

std::string LinkFault::to_string() const {
    const Syntax& syntax = *std::ranges::find(kSyntaxes, kind, &Syntax::kind);
    std::string text = std::string(syntax.name) + format_value(syntax.value, *this);
    if (jitter > Duration::zero()) {
        text += " jitter " + format_duration(jitter);
    }
    if (direction != FaultDirection::both) {
        text += direction == FaultDirection::in ? " in" : " out";
    }
    if (duration) {
        text += " for " + format_duration(*duration);
    }
    if (seed) {
        text += fmt::format(" seed {}", *seed);
    }
    return text;
}

Result<uint64_t> parse_seed(std::string_view text) {
    const std::optional<uint64_t> seed = parse_digits<uint64_t>(text);
    if (!seed) {
        return Error{Errc::invalid_argument,
                     quoted_text(text) + " is not a seed; give a whole number below 2^64"};
    }
    return *seed;
}

Result<LinkFault> parse_link_fault(std::span<const std::string> words) {
    if (words.empty()) {
        return unknown_kind("no fault is named");
    }
    const std::string name = lower_case(words.front());
    const auto* syntax = std::ranges::find(kSyntaxes, name, &Syntax::name);
    if (syntax == kSyntaxes.end()) {
        return unknown_kind(quoted_text(words.front()) + " is not a link fault");
    }
    Result<LinkFault> fault = parse_arguments(*syntax, words.subspan(1));
    TWINPATH_TRY(fault);
    TWINPATH_TRY(check_ranges(*syntax, *fault));
    return fault;
}

}  // namespace twinpath::emu
