#include "tools/lab/scenario.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "tools/common/text_file.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::lab {
namespace {

using Statement = std::span<const std::string>;

// Any shorter, and repeating would be all that the loop does.
constexpr Duration kShortestRound = 10ms;
constexpr size_t kLongestLine = 1000;

constexpr auto kExpectedPathStates = std::to_array<std::string_view>(
    {"up", "active", "standby", "suspect", "failed", "connecting", "disabled", "removed"});
constexpr auto kExpectedDiskStates =
    std::to_array<std::string_view>({"healthy", "degraded", "queueing", "failed"});

Error refusal(std::string message) {
    return {Errc::invalid_argument, std::move(message)};
}

template <typename Texts>
std::string joined(const Texts& texts, std::string_view separator) {
    std::string result;
    for (const auto& text : texts) {
        result += fmt::format("{}{}", result.empty() ? "" : separator, text);
    }
    return result;
}

bool reads(Statement words, std::initializer_list<std::string_view> expected) {
    return std::ranges::equal(words, expected);
}

std::vector<std::string> words_of(std::string_view text) {
    std::vector<std::string> words(1);
    while (!text.empty()) {
        const size_t space = tools::leading_blank(text);
        if (space == 0) {
            words.back() += text.front();
        } else if (!words.back().empty()) {
            words.emplace_back();
        }
        text.remove_prefix(std::max<size_t>(space, 1));
    }
    std::erase(words, "");
    return words;
}

// Empty if the words are not an expectation of the whole run.
Result<std::optional<RunExpectation>> parse_run_expectation(Statement words) {
    using Kind = RunExpectation::Kind;
    if (reads(words, {"no", "errors"})) {
        return RunExpectation{.kind = Kind::no_errors};
    }
    if (reads(words, {"errors"})) {
        return RunExpectation{.kind = Kind::some_errors};
    }
    if (words.size() == 3 && reads(words.first(2), {"stall", "under"})) {
        const Result<Duration> limit = parse_duration(words[2]);
        TWINPATH_TRY(limit);
        return RunExpectation{.kind = Kind::stall_under, .limit = *limit};
    }
    if (words.size() == 3 && is_hca_name(words[0]) && reads(words.last(2), {"never", "fails"})) {
        return RunExpectation{.kind = Kind::never_fails, .hca = words[0]};
    }
    return std::nullopt;
}

Result<StateExpectation> parse_state_expectation(Statement words) {
    const bool has_limit = words.size() == 4 && words[2] == "within";
    if ((words.size() != 2 && !has_limit) || (words[0] != kDisk && !is_hca_name(words[0]))) {
        return refusal(
            "that is not an expectation; follow 'expect' with one of: no errors, errors, stall "
            "under 2s, hca1 never fails, hca0 STATE [within 2s], disk STATE [within 2s]");
    }
    using States = std::span<const std::string_view>;
    const States states = words[0] == kDisk ? States(kExpectedDiskStates) : kExpectedPathStates;
    if (std::ranges::find(states, words[1]) == states.end()) {
        return refusal(fmt::format("{} is not a state of {}; choose from {}", quoted_text(words[1]),
                                   words[0] == kDisk ? "a disk" : "a path", joined(states, ", ")));
    }
    StateExpectation expectation{words[0], words[1]};
    if (has_limit) {
        TWINPATH_ASSIGN(expectation.within, parse_duration(words[3]));
    }
    return expectation;
}

class ScenarioParser {
public:
    explicit ScenarioParser(Scenario& scenario) : scenario_(scenario) {}

    Result<void> take(Statement words, size_t line) {
        source_ = {line, printable(joined(words, " "))};
        if (words.front() == "expect") {
            Result<std::optional<RunExpectation>> whole = parse_run_expectation(words.subspan(1));
            TWINPATH_TRY(whole);
            if (whole->has_value()) {
                (*whole)->source = source_;
                scenario_.expectations.push_back(**whole);
                return {};
            }
        }
        if (has_repeat_) {
            return refusal("nothing is done after 'repeat'; make that the last step");
        }
        if (words.front() == "repeat") {
            return take_repeat(words.subspan(1));
        }
        return words.front() == "or" ? take_choice(words.subspan(1)) : take_step(words);
    }

private:
    Result<void> take_repeat(Statement words) {
        has_repeat_ = true;
        if (round_length_ < kShortestRound) {
            return refusal("a round that repeats must take at least " +
                           format_duration(kShortestRound) + "; add a step such as 'wait 1s'");
        }
        if (words.empty()) {
            scenario_.rounds.reset();
            return {};
        }
        const uint32_t rounds = parse_digits<uint32_t>(words.front()).value_or(0);
        if (rounds == 0 || !reads(words.subspan(1), {"times"})) {
            return refusal("that is no number of rounds; write 'repeat' or 'repeat 3 times'");
        }
        scenario_.rounds = rounds;
        return {};
    }

    Result<void> take_choice(Statement words) {
        Injection* injection = scenario_.steps.empty()
                                   ? nullptr
                                   : std::get_if<Injection>(&scenario_.steps.back().action);
        if (injection == nullptr) {
            return refusal("'or' offers another fault for the step before; put it after a fault");
        }
        return add_choice(words, *injection);
    }

    Result<void> add_choice(Statement words, Injection& injection) const {
        const Result<Fault> fault = parse_fault(words);
        TWINPATH_TRY(fault);
        injection.choices.push_back(*fault);
        injection.choices.back().line = source_.line;
        return {};
    }

    Result<void> take_step(Statement words) {
        Step step{.source = source_};
        if (words.front() == "at" || words.front() == "after") {
            TWINPATH_TRY(take_time(words, step));
            words = words.subspan(2);
        }
        if (words.front() == "expect") {
            if (const auto whole = parse_run_expectation(words.subspan(1)); whole && *whole) {
                return refusal("that is expected of the whole run; leave out the time before it");
            }
            TWINPATH_ASSIGN(step.action, parse_state_expectation(words.subspan(1)));
        } else if (words.front() == "wait") {
            TWINPATH_TRY(take_wait(words.subspan(1), step));
        } else if (is_subject(words.front())) {
            TWINPATH_TRY(add_choice(words, std::get<Injection>(step.action)));
        } else {
            return refusal(quoted_text(words.front()) +
                           " does not belong here; a step is [at TIME | after TIME] and then a "
                           "fault (of hca0, all, any or target), 'expect' or 'wait'");
        }
        scenario_.steps.push_back(std::move(step));
        return {};
    }

    static bool is_subject(std::string_view word) {
        return is_hca_name(word) || word == kTarget || word == kAllHcas || word == kAnyHca;
    }

    Result<void> take_time(Statement words, Step& step) {
        if (words.size() < 3) {
            return refusal(fmt::format("'{0}' needs a time and a step, as in '{0} 1s hca0 cut'",
                                       words.front()));
        }
        const Result<Duration> time = parse_duration(words[1]);
        TWINPATH_TRY(time);
        if (words.front() == "after") {
            step.after = *time;
            return lengthen_round(*time);
        }
        if (*time < round_length_) {
            return refusal(fmt::format("the steps before this take until {}; put them in order",
                                       format_duration(round_length_)));
        }
        step.at = round_length_ = *time;
        return {};
    }

    Result<void> take_wait(Statement words, Step& step) {
        if (reads(words, {"for", "writes"})) {
            step.action = WaitForWrites{};
            return {};
        }
        if (words.size() != 1) {
            return refusal("that is nothing to wait for; write 'wait 1s' or 'wait for writes'");
        }
        const Result<Duration> length = parse_duration(words.front());
        TWINPATH_TRY(length);
        step.action = Pause{*length};
        return lengthen_round(*length);
    }

    Result<void> lengthen_round(Duration time) {
        round_length_ += time;
        if (round_length_ > 365 * 24h) {
            return refusal("the steps take more than a year; shorten them");
        }
        return {};
    }

    Scenario& scenario_;
    Source source_;
    Duration round_length_{};  // at the least
    bool has_repeat_ = false;
};

}  // namespace

bool Scenario::has_faults() const {
    return std::ranges::any_of(steps, [](const Step& step) {
        const auto* injection = std::get_if<Injection>(&step.action);
        return injection != nullptr && !std::ranges::all_of(injection->choices, &Fault::mends);
    });
}

bool Scenario::can_end_target_process() const {
    return std::ranges::any_of(steps, [](const Step& step) {
        const auto* injection = std::get_if<Injection>(&step.action);
        return injection != nullptr &&
               std::ranges::any_of(injection->choices, &Fault::ends_target_process);
    });
}

Error at_line(std::string_view name, size_t line, const Error& error) {
    return refusal(fmt::format("{}:{}: {}", printable(name), line, error.message));
}

Result<Scenario> parse_scenario(std::string_view bytes, std::string_view name) {
    if (bytes.size() > kMaxScenarioSize) {
        return at_line(name, 1,
                       refusal("a scenario has at most " + format_size(kMaxScenarioSize) +
                               "; use 'repeat' for a long one"));
    }
    const Result<std::string> whole = tools::as_utf8(bytes);
    if (!whole) {
        return at_line(name, 1, whole.error());
    }
    std::string_view text = *whole;
    if (text.find('\0') != std::string_view::npos) {
        return at_line(name, 1, refusal("this is not text; save it as UTF-8"));
    }
    Scenario scenario{.name = printable(name)};
    ScenarioParser parser(scenario);
    bool is_first = true;
    for (size_t number = 1; !text.empty(); ++number) {
        const std::string_view line = tools::take_line(text);
        const std::string_view statement = line.substr(0, line.find('#'));
        if (statement.size() > kLongestLine) {
            return at_line(name, number, refusal("the line is too long; write one step on each"));
        }
        const std::vector<std::string> words = words_of(lower_case(statement));
        if (!words.empty()) {
            if (const Result<void> taken = parser.take(words, number); !taken) {
                return at_line(name, number, taken.error());
            }
            is_first = false;
        } else if (statement.size() < line.size() && std::exchange(is_first, false)) {
            const std::string_view comment = line.substr(statement.size() + 1, kLongestLine);
            scenario.title = printable(joined(words_of(comment), " "));
        }
    }
    if (scenario.steps.empty() && scenario.expectations.empty()) {
        return at_line(name, 1, refusal("there is no step; add one, such as 'at 1s hca0 cut'"));
    }
    return scenario;
}

}  // namespace twinpath::lab
