#pragma once

#include <fmt/core.h>

#include <string>

#include "transport/io/scheduler.hpp"

namespace twinpath::sim {

enum class Rule {
    one_path_each,  // the five rules of docs/architecture.md, in order
    mappings_stay,
    only_mpio_retries,
    no_superseded_write,
    one_completion,
    right_data,
    honest_flush,
    right_medium,
    one_writer,
    no_false_alarm,
    progress,
    no_leak,
};

std::string_view name_of(Rule rule);

struct Violation {
    Rule rule{};
    Duration time{};
    std::string what;
};

using TraceSink = std::function<void(std::string_view line)>;

// Keeps the first violation of a run, since later ones tend to follow from it, and the trace.
class Judge : Pinned {
public:
    explicit Judge(const Scheduler& scheduler, TraceSink sink = {})
        : scheduler_(scheduler), sink_(std::move(sink)) {}

    void fail(Rule rule, std::string what);
    const std::optional<Violation>& violation() const { return violation_; }

    bool is_tracing() const { return sink_ != nullptr; }
    template <typename... Args>
    void trace(std::string_view topic, fmt::format_string<Args...> format, Args&&... args) const {
        if (is_tracing()) {
            write(topic, fmt::format(format, std::forward<Args>(args)...));
        }
    }

private:
    void write(std::string_view topic, std::string_view text) const;

    const Scheduler& scheduler_;
    TraceSink sink_;
    std::optional<Violation> violation_;
};

}  // namespace twinpath::sim
