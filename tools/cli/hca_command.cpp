#include <fmt/core.h>

#include <array>

#include "tools/cli/commands.hpp"
#include "tools/cli/control_commands.hpp"
#include "tools/host/value_parsers.hpp"
#include "tools/lab/verbs/perf.hpp"
#include "tools/lab/verbs/rping.hpp"
#include "tools/monitor/status_text.hpp"
#include "tools/options/foreground.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::cli {
namespace {

using namespace verbs_tools;

// One HCA, opened for this command alone.
struct LocalHca {
    Result<ServerOptions> server_options(const Arguments& arguments, uint32_t port) const {
        TWINPATH_TRY(arguments.read("port", host::number_in(1, UINT16_MAX), port));
        return ServerOptions{static_cast<uint16_t>(port),
                             [port] { announce(stdout, fmt::format("ready port={}", port)); },
                             [this] { return foreground.stop_requested(); }};
    }

    Result<ClientOptions> client_options(const Arguments& arguments, uint32_t port) const {
        TWINPATH_TRY(arguments.read("port", host::number_in(1, UINT16_MAX), port));
        ClientOptions options{.stop_requested = [this] { return foreground.stop_requested(); }};
        const auto parse = [port](std::string_view text) {
            return Endpoint::parse(text, static_cast<uint16_t>(port));
        };
        TWINPATH_TRY(arguments.read("connect", parse, options.server));
        return options;
    }

    Foreground& foreground;
    verbs::Device& device;
};

Result<RpingReport> run_rping(const Arguments& arguments, const LocalHca& hca) {
    PingHandler on_ping;
    if (arguments.has("verbose")) {
        on_ping = [](std::string_view text) { fmt::print("ping data: {}\n", text); };
    }
    if (!arguments.has("connect")) {
        const Result<ServerOptions> server = hca.server_options(arguments, kRpingPort);
        TWINPATH_TRY(server);
        return run_rping_server(hca.foreground.loop(), hca.device, {*server, on_ping});
    }
    RpingClientOptions options{.count = 10, .on_ping = on_ping};
    TWINPATH_ASSIGN(options.client, hca.client_options(arguments, kRpingPort));
    TWINPATH_TRY(arguments.read("count", host::number_in(0, UINT32_MAX), options.count));
    TWINPATH_TRY(arguments.read("size", host::size_in(1, kMaxRpingSize), options.size));
    return run_rping_client(hca.foreground.loop(), hca.device, options);
}

Result<PerfOperation> parse_operation(std::string_view name) {
    constexpr std::array<std::string_view, 3> kNames{"send", "write", "read"};
    return parse_choice<PerfOperation>(name, kNames, "an operation");
}

Result<PerfReport> run_perf(const Arguments& arguments, const LocalHca& hca, PerfMeasure measure) {
    if (!arguments.has("connect")) {
        const Result<ServerOptions> server = hca.server_options(arguments, kPerfPort);
        TWINPATH_TRY(server);
        return run_perf_server(hca.foreground.loop(), hca.device, *server);
    }
    PerfClientOptions options{.measure = measure, .sizes = {}};
    TWINPATH_ASSIGN(options.client, hca.client_options(arguments, kPerfPort));
    TWINPATH_TRY(arguments.read("operation", parse_operation, options.operation));
    TWINPATH_TRY(
        arguments.read("count", host::number_in(1, kMaxPerfIterations), options.iterations));
    TWINPATH_TRY(arguments.read("depth", host::number_in(1, kMaxPerfDepth), options.depth));
    TWINPATH_TRY(arguments.for_each("size", host::size_in(1, kMaxPerfSize),
                                    [&](size_t size) { options.sizes.push_back(size); }));
    if (options.sizes.empty()) {
        options.sizes = {64, 4 * kKiB, 64 * kKiB};
    }
    return run_perf_client(hca.foreground.loop(), hca.device, options);
}

Result<std::string> describe_hcas(const Arguments& arguments, const Result<std::string>& status) {
    TWINPATH_TRY(status);
    return arguments.has("json") ? status : monitor::hca_text(*status);
}

Result<std::string> run_on_own_hca(const Arguments& arguments, const std::string& test) {
    IpAddress address;
    TWINPATH_TRY(arguments.read("address", IpAddress::parse, address));
    const auto foreground = Foreground::start(arguments, "hca");
    TWINPATH_TRY(foreground);
    host::HcaSet hcas((*foreground)->loop(), (*foreground)->hca_options());
    TWINPATH_TRY(hcas.start({&address, 1}));
    const LocalHca hca{**foreground, *hcas.all().front().device};
    if (test.empty()) {
        return describe_hcas(arguments, host::status_json(hcas));
    }
    if (test == "rping") {
        const Result<RpingReport> report = run_rping(arguments, hca);
        TWINPATH_TRY(report);
        return fmt::format("{} pings with {}, {} bytes each way\n", report->pings,
                           report->peer.to_string(), report->bytes);
    }
    const Result<PerfReport> report =
        run_perf(arguments, hca, test == "latency" ? PerfMeasure::latency : PerfMeasure::bandwidth);
    TWINPATH_TRY(report);
    return format_table(*report);
}

Result<int> run_hca(const Arguments& arguments) {
    const std::vector<std::string>& words = arguments.words();
    const std::string test = words.empty() ? "" : words.front();
    const bool is_test = test == "rping" || test == "latency" || test == "bandwidth";
    if (words.size() > (is_test ? 1 : 0)) {
        return wrong_usage(quoted_text(words.back()) +
                           " is not a test; choose one of rping, latency and bandwidth");
    }
    if (is_test && !arguments.has("address")) {
        return wrong_usage("a test needs an HCA of its own; give --address LOCAL_IP");
    }
    const Result<std::string> text =
        arguments.has("address")
            ? run_on_own_hca(arguments, test)
            : describe_hcas(arguments, ask_running_process(arguments, {"status"}));
    TWINPATH_TRY(text);
    fmt::print("{}", *text);
    return 0;
}

}  // namespace

Command hca_command() {
    const Options own{
        {"address", "LOCAL_IP", "open this HCA, instead of asking a running process"},
        {"json", "", "print JSON"},
        {"connect", "IP[:PORT]", "be the client of this server; without it, serve one client"},
        {"port", "N", "the service port (7174 for rping, else 18515)"},
        {"operation", "NAME", "send (default), write or read"},
        {"size", "SIZE...", "of a message"},
        {"count", "N", "messages of each size (1000), or pings (10; 0 for no end)"},
        {"depth", "N", "messages in flight in a bandwidth test (64)"},
        {"verbose", "", "print each ping"},
        control_option()};
    return {.name = "hca",
            .summary = "Show HCAs, their device tree and counters, or test one",
            .usage = "[rping|latency|bandwidth] [OPTION]...",
            .details = "rping also works with Linux's rping at the other end.",
            .example =
                "twinpath hca latency --address 127.0.0.12 &\n"
                "  twinpath hca latency --address 127.0.0.11 --connect 127.0.0.12",
            .options = own + Foreground::options(),
            .takes_words = true,
            .run = run_hca};
}

}  // namespace twinpath::cli
