// events, top and metrics, which only read from a running process.

#include <fmt/core.h>

#include <thread>

#include "tools/cli/commands.hpp"
#include "tools/cli/control_commands.hpp"
#include "tools/host/socket_holder.hpp"
#include "tools/host/value_parsers.hpp"
#include "tools/monitor/event_text.hpp"
#include "tools/monitor/metrics.hpp"
#include "tools/monitor/metrics_server.hpp"
#include "tools/monitor/screen.hpp"
#include "tools/monitor/top.hpp"
#include "tools/options/foreground.hpp"

namespace twinpath::cli {
namespace {

constexpr Duration kFollowInterval = 100ms;
// For a question that will be asked again.
constexpr Duration kWatchTimeout = 2s;
constexpr uint16_t kMetricsPort = 9791;

// Returns false once nobody reads.
bool print_now(const std::string& text) {
    std::fputs(text.c_str(), stdout);
    return std::fflush(stdout) == 0;
}

bool has_stopped(const Error& error) {
    return error.code == Errc::not_found || error.code == Errc::unreachable;
}

// The events of one process, each once.
class EventReader {
public:
    explicit EventReader(std::string control_path) : control_path_(std::move(control_path)) {}

    Result<std::vector<monitor::EventLine>> next() {
        const Result<std::string> lines = host::send_control_request(
            control_path_, {"events", std::to_string(last_sequence_)}, kWatchTimeout);
        TWINPATH_TRY(lines);
        Result<std::vector<monitor::EventLine>> events = monitor::parse_events(*lines);
        if (events && !events->empty()) {
            last_sequence_ = events->back().sequence;
        }
        return events;
    }

private:
    std::string control_path_;
    uint64_t last_sequence_ = 0;
};

Result<int> run_events(const Arguments& arguments) {
    const Result<std::string> control_path = running_process(arguments);
    TWINPATH_TRY(control_path);
    EventReader reader(*control_path);
    const bool in_colour = log::takes_colour(STDOUT_FILENO);
    for (bool is_first = true;; is_first = false) {
        const Result<std::vector<monitor::EventLine>> events = reader.next();
        if (!events && is_first) {
            return events.error();
        }
        if (!events && has_stopped(events.error())) {
            return 0;
        }
        std::string text;
        for (const monitor::EventLine& event :
             events ? *events : std::vector<monitor::EventLine>()) {
            const monitor::Line line = event.as_line(true);
            text += (arguments.has("json") ? event.json : line.shown(in_colour)) + "\n";
        }
        if (!print_now(text) || !arguments.has("follow") || monitor::reader_has_gone()) {
            return 0;
        }
        std::this_thread::sleep_for(kFollowInterval);
    }
}

class TopSession {
public:
    explicit TopSession(const std::string& control_path)
        : control_path_(control_path), events_(control_path) {}

    Result<void> sample() {
        const Result<std::string> status =
            host::send_control_request(control_path_, {"status"}, kWatchTimeout);
        TWINPATH_TRY(status);
        TWINPATH_TRY(top.add_sample(*status, std::chrono::steady_clock::now().time_since_epoch()));
        const Result<std::vector<monitor::EventLine>> events = events_.next();
        TWINPATH_TRY(events);
        top.add_events(*events);
        return {};
    }

    monitor::Top top;

private:
    std::string control_path_;
    EventReader events_;
};

Result<int> run_plain_top(TopSession& session, Duration interval, uint32_t count) {
    for (uint32_t frame = 0; count == 0 || frame < count; ++frame) {
        std::this_thread::sleep_for(interval);
        TWINPATH_TRY(session.sample());
        std::string text = frame == 0 ? "" : "\n";
        for (const monitor::Line& line : session.top.tables() + session.top.take_events()) {
            text += line.shown(log::takes_colour(STDOUT_FILENO)) + "\n";
        }
        if (!print_now(text)) {
            break;
        }
    }
    return 0;
}

Result<int> run_live_top(TopSession& session, Duration interval) {
    monitor::Screen screen;
    std::string problem;
    // The first figures come soon, whatever the interval.
    for (Duration wait = std::min<Duration>(interval, 200ms);; wait = interval) {
        const auto draw = [&](size_t rows) { return session.top.frame(rows, problem); };
        if (!screen.show_for(wait, draw)) {
            return 0;
        }
        const Result<void> sampled = session.sample();
        problem = sampled ? "" : sampled.error().message;
    }
}

Result<int> run_top(const Arguments& arguments) {
    Duration interval = 1s;
    TWINPATH_TRY(arguments.read("interval", host::duration_from(100ms), interval));
    uint32_t count = 1;
    TWINPATH_TRY(arguments.read("count", host::number_in(0, UINT32_MAX), count));
    const Result<std::string> control_path = running_process(arguments);
    TWINPATH_TRY(control_path);
    TopSession session(*control_path);
    TWINPATH_TRY(session.sample());
    if (arguments.has("count") || !monitor::Screen::is_available()) {
        return run_plain_top(session, interval, count);
    }
    return run_live_top(session, interval);
}

Result<std::string> current_metrics(const Arguments& arguments) {
    const Result<std::string> status = ask_running_process(arguments, {"status"}, kWatchTimeout);
    TWINPATH_TRY(status);
    return monitor::metrics_text(*status);
}

Result<int> run_metrics(const Arguments& arguments) {
    std::optional<Endpoint> endpoint;
    const auto parse = [](std::string_view text) { return Endpoint::parse(text, kMetricsPort); };
    TWINPATH_TRY(arguments.read("listen", parse, endpoint));
    if (!endpoint) {
        const Result<std::string> text = current_metrics(arguments);
        TWINPATH_TRY(text);
        fmt::print("{}", *text);
        return 0;
    }
    const auto foreground = Foreground::start(arguments, "metrics");
    TWINPATH_TRY(foreground);
    const auto server = monitor::MetricsServer::create((*foreground)->loop(), *endpoint,
                                                       [&] { return current_metrics(arguments); });
    if (!server && server.error().code == Errc::in_use) {
        return Error{Errc::in_use,
                     fmt::format("{} is in use by {}; stop that, or choose another port",
                                 endpoint->to_string(),
                                 host::SocketHolder::of_tcp_listener(*endpoint).description)};
    }
    TWINPATH_TRY(server);
    announce(stdout, fmt::format("ready url=http://{}/metrics", endpoint->to_string()));
    (*foreground)->loop().run_until([&] { return (*foreground)->stop_requested(); });
    return 0;
}

}  // namespace

std::vector<Command> monitor_commands() {
    return {
        {.name = "top",
         .summary = "Watch rates, latencies and events of disks and paths",
         .usage = "[--interval T] [--count N]",
         .details = "On a terminal it redraws until you press q. Elsewhere it prints one report.",
         .example = "twinpath top",
         .options = {{"interval", "T", "the time that each report covers (1s)"},
                     {"count", "N", "print this many reports, even on a terminal (0 for no end)"},
                     whom_to_ask_option()},
         .run = run_top},
        {.name = "events",
         .summary = "Show what has happened to paths, disks and channels",
         .usage = "[--follow] [--json]",
         .example = "twinpath events --follow",
         .options = {{"follow", "", "go on printing events until the process stops"},
                     {"json", "", "print a line of JSON for each"},
                     whom_to_ask_option()},
         .run = run_events},
        {.name = "metrics",
         .summary = "Print or serve metrics for Prometheus",
         .usage = "[--listen IP[:PORT]]",
         .details = "The listener has no authentication, and shows addresses and WWIDs.",
         .example = "twinpath metrics --listen 127.0.0.1:9791",
         .options = {{"listen", "IP[:PORT]", "serve them by HTTP at /metrics (port 9791)"},
                     whom_to_ask_option()},
         .run = run_metrics}};
}

}  // namespace twinpath::cli
