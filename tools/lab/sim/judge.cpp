#include "tools/lab/sim/judge.hpp"

#include "transport/io/bytes.hpp"

namespace twinpath::sim {

std::string_view name_of(Rule rule) {
    // In the order of the enumerators.
    static constexpr auto kNames = std::to_array<std::string_view>(
        {"rule 1", "rule 2", "rule 3", "rule 4", "rule 5", "data", "flush", "clone", "claim",
         "false alarm", "progress", "leak"});
    return kNames.at(to_underlying(rule));
}

void Judge::fail(Rule rule, std::string what) {
    if (!violation_) {
        trace("FAILED", "{}: {}", name_of(rule), what);
        violation_ = {rule, scheduler_.now().time_since_epoch(), std::move(what)};
    }
}

void Judge::write(std::string_view topic, std::string_view text) const {
    const double time = in_seconds(scheduler_.now().time_since_epoch());
    sink_(fmt::format("{:11.6f} {:<7} {}", time, topic, text));
}

}  // namespace twinpath::sim
