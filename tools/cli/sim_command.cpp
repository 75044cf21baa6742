#include <fmt/core.h>
#include <unistd.h>

#include <csignal>

#include "hca_emu/link/link_fault.hpp"
#include "tools/cli/commands.hpp"
#include "tools/lab/sim/simulation.hpp"
#include "transport/io/text.hpp"

namespace twinpath::cli {
namespace {

struct SeedRange {
    uint64_t first = 0;
    uint64_t last = 0;
};

Result<SeedRange> parse_seed_range(std::string_view text) {
    const size_t dots = text.find("..");
    if (dots == std::string_view::npos) {
        return wrong_usage(quoted_text(text) + " is not a range; write it like 1..500");
    }
    SeedRange range;
    TWINPATH_ASSIGN(range.first, emu::parse_seed(text.substr(0, dots)));
    TWINPATH_ASSIGN(range.last, emu::parse_seed(text.substr(dots + 2)));
    if (range.first > range.last) {
        return wrong_usage(quoted_text(text) + " is empty; put the lower seed first");
    }
    return range;
}

Result<SeedRange> seeds_of(const Arguments& arguments) {
    if (arguments.has("seed") == arguments.has("seeds")) {
        return wrong_usage("give either --seed N or --seeds A..B");
    }
    SeedRange range;
    TWINPATH_TRY(
        arguments.for_each("seed", emu::parse_seed, [&](uint64_t seed) { range = {seed, seed}; }));
    TWINPATH_TRY(arguments.read("seeds", parse_seed_range, range));
    return range;
}

// A failed assertion in the stack ends the process, and the user must still learn the seed.
std::array<char, 96> crash_note{};

void name_crashed_seed(int signal) {
    std::ignore = write(STDERR_FILENO, crash_note.data(), std::strlen(crash_note.data()));
    std::signal(signal, SIG_DFL);
    std::raise(signal);
}

sim::RunResult simulate_and_name_crashes(uint64_t seed, const sim::RunOptions& options) {
    *fmt::format_to(crash_note.data(), "twinpath: seed {} crashed; replay it with --trace\n",
                    seed) = '\0';
    return sim::simulate(seed, options);
}

struct SimTotals {
    void add(const sim::RunResult& result) {
        ++seeds;
        failed += result.violation ? 1 : 0;
        sum.faults += result.faults;
        sum.requests += result.requests;
        sum.errors += result.errors;
        sum.packets += result.packets;
        sum.digest += result.digest;
        virtual_time += result.time;
    }

    uint64_t seeds = 0;
    uint64_t failed = 0;
    sim::RunResult sum;
    std::chrono::duration<double> virtual_time{};
};

Result<int> run_sim(const Arguments& arguments) {
    const Result<SeedRange> range = seeds_of(arguments);
    TWINPATH_TRY(range);
    sim::RunOptions options{.traces_packets = arguments.has("packets")};
    TWINPATH_TRY(arguments.read("fence", mpio::parse_fence_method, options.fence));
    if (arguments.has("trace") || options.traces_packets) {
        options.trace = [](std::string_view line) { fmt::print("{}\n", line); };
    }
    // What has been printed must survive a crash.
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    for (const int signal : {SIGABRT, SIGSEGV, SIGBUS, SIGFPE}) {
        std::signal(signal, name_crashed_seed);
    }
    std::signal(SIGPIPE, SIG_DFL);

    const std::clock_t began = std::clock();
    SimTotals totals;
    for (uint64_t seed = range->first;; ++seed) {
        const sim::RunResult result = simulate_and_name_crashes(seed, options);
        totals.add(result);
        if (const auto& violation = result.violation) {
            fmt::print("seed {} FAILED at {}: {}: {}\n", seed, format_duration(violation->time),
                       sim::name_of(violation->rule), violation->what);
        }
        if (seed == range->last || (result.violation && !arguments.has("keep-going"))) {
            break;
        }
    }
    const double seconds = static_cast<double>(std::clock() - began + 1) / CLOCKS_PER_SEC;
    fmt::print(
        "{} faults, {} requests ({} failed), {} packets, {:.0f}s of virtual time, digest {:016x}\n",
        totals.sum.faults, totals.sum.requests, totals.sum.errors, totals.sum.packets,
        totals.virtual_time.count(), totals.sum.digest);
    fmt::print("{} passed, {} failed\n", totals.seeds - totals.failed, totals.failed);
    if (totals.seeds > 1) {
        fmt::print(stderr, "{:.0f} seeds a second of CPU time\n",
                   static_cast<double>(totals.seeds) / seconds);
    }
    return totals.failed == 0 ? 0 : 1;
}

}  // namespace

Command sim_command() {
    return {
        .name = "sim",
        .summary = "Run the whole stack under random faults, in virtual time",
        .usage = "--seed N | --seeds A..B [OPTION]...",
        .details =
            "A seed decides the settings, the workload and the faults, and always replays "
            "exactly.\n"
            "The exit status is 1 if a seed breaks a rule. No socket or file is used.",
        .example = "twinpath sim --seeds 1..500",
        .options = {{"seed", "N", "run this seed"},
                    {"seeds", "A..B", "run these seeds, up to the first that fails"},
                    {"keep-going", "", "go on after a seed has failed"},
                    {"trace", "", "print the settings, faults, requests and log"},
                    {"packets", "", "trace, with every packet too"},
                    {"fence", "METHOD", "auto, relogin, reset or none, whatever the seed draws"}},
        .run = run_sim};
}

}  // namespace twinpath::cli
