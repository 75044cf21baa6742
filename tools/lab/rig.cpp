#include "tools/lab/rig.hpp"

#include <fmt/core.h>

#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {

namespace {

Error missing(std::string message) {
    return {Errc::invalid_argument, std::move(message)};
}

Result<void> check_hca(const Rig& rig, const std::string& subject) {
    for (size_t number = 0; number < rig.hcas; ++number) {
        if (subject == fmt::format("hca{}", number)) {
            return {};
        }
    }
    if (subject == kDisk && !rig.has_disk) {
        return missing("under 'twinpath exec' there is no disk; expect the state of an HCA");
    }
    if (!is_hca_name(subject)) {
        return {};
    }
    return missing(fmt::format("there is no HCA named {}; the last is hca{}", quoted_text(subject),
                               rig.hcas - 1));
}

Result<size_t> fit_choices(Injection& injection, const Rig& rig, std::string_view name) {
    Injection admitted;
    std::optional<Error> first_error;
    for (const Fault& choice : injection.choices) {
        const Result<void> verdict = rig.admits(choice);
        if (verdict) {
            admitted.choices.push_back(choice);
            continue;
        }
        const Error error = at_line(name, choice.line, verdict.error());
        // A wrong name or number is a mistake, whatever the other choices are.
        if (verdict.error().code != Errc::unsupported) {
            return error;
        }
        first_error = first_error.value_or(error);
    }
    if (admitted.choices.empty()) {
        return *first_error;
    }
    const size_t dropped = injection.choices.size() - admitted.choices.size();
    injection = std::move(admitted);
    return dropped;
}

}  // namespace

Result<void> Rig::admits(const Fault& fault) const {
    if (!has_disk && (fault.is_on_target() || fault.kind == Fault::Kind::remove)) {
        return Error{Errc::unsupported,
                     "'twinpath exec' breaks only links; use a fault such as down, cut or loss"};
    }
    if (!fault.is_on_target()) {
        if (!has_emulated_hcas) {
            return Error{Errc::unsupported,
                         "a kernel device cannot be broken from here; use 'ip link' instead"};
        }
        return check_hca(*this, fault.subject);
    }
    if (fault.needs_target_process() && !has_target_process) {
        return Error{Errc::unsupported, fmt::format("only 'twinpath lab' can {} its target; signal "
                                                    "any other yourself",
                                                    fault.name())};
    }
    if (!has_target_control) {
        return Error{Errc::unsupported,
                     "a fault of the target needs its control socket; give that to 'fault' as "
                     "--control, or to 'attach' as --target-control"};
    }
    if (fault.lun && target_luns && *fault.lun >= *target_luns) {
        return missing(
            fmt::format("there is no LUN {}; the last is {}", *fault.lun, *target_luns - 1));
    }
    if (fault.port && target_ports && *fault.port >= *target_ports) {
        return missing(
            fmt::format("there is no port {}; the last is {}", *fault.port, *target_ports - 1));
    }
    return {};
}

Result<size_t> fit_to_rig(Scenario& scenario, const Rig& rig) {
    size_t dropped = 0;
    for (Step& step : scenario.steps) {
        if (auto* injection = std::get_if<Injection>(&step.action)) {
            const Result<size_t> fitted = fit_choices(*injection, rig, scenario.name);
            TWINPATH_TRY(fitted);
            dropped += *fitted;
        } else if (const auto* expectation = std::get_if<StateExpectation>(&step.action)) {
            if (const Result<void> known = check_hca(rig, expectation->subject); !known) {
                return at_line(scenario.name, step.source.line, known.error());
            }
        }
    }
    for (const RunExpectation& expectation : scenario.expectations) {
        if (const Result<void> known = check_hca(rig, expectation.hca); !known) {
            return at_line(scenario.name, expectation.source.line, known.error());
        }
    }
    return dropped;
}

Result<void> fit_to_rig_and_warn(Scenario& scenario, const Rig& rig) {
    const Result<size_t> dropped = fit_to_rig(scenario, rig);
    TWINPATH_TRY(dropped);
    if (*dropped > 0) {
        log::warning("{}: {} of its choices cannot be injected here, and are left out",
                     scenario.name, *dropped);
    }
    return {};
}

}  // namespace twinpath::lab
