#pragma once

#include <string>
#include <vector>

#include "tools/lab/verbs/options.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/verbs/device.hpp"

// Latency and bandwidth tests in the manner of perftest, though not in its protocol. The client
// chooses the test and has the results. Both ends sleep until a completion comes, as with
// perftest's --events.
namespace twinpath::verbs_tools {

constexpr uint16_t kPerfPort = 18515;
constexpr size_t kMaxPerfSize = 8 * kMiB;
constexpr uint32_t kMaxPerfDepth = 1024;
constexpr uint64_t kMaxPerfIterations = 100'000'000;

enum class PerfOperation : uint8_t { send, write, read };

// The latency of SEND and WRITE is half a round trip in which the server sends the same back (a
// WRITE with immediate data, so that it notices). That of READ is the whole round trip.
enum class PerfMeasure : uint8_t { latency, bandwidth };

struct PerfClientOptions {
    ClientOptions client;
    PerfOperation operation = PerfOperation::send;
    PerfMeasure measure = PerfMeasure::latency;
    std::vector<size_t> sizes{64};
    uint64_t iterations = 1000;  // for each size, after a few to warm up
    uint32_t depth = 64;         // requests outstanding in a bandwidth test
};

struct Latencies {
    Duration min{};
    Duration median{};
    Duration p99{};
    Duration max{};
};

struct PerfRow {
    double messages_per_second() const;
    double mib_per_second() const;

    size_t size = 0;
    uint64_t iterations = 0;
    Duration elapsed{};
    Latencies latencies;  // only in a latency test
};

struct PerfReport {
    IpAddress peer;  // unspecified if a server was stopped before a client came
    PerfOperation operation = PerfOperation::send;
    PerfMeasure measure = PerfMeasure::latency;
    std::vector<PerfRow> rows;  // one for each size that was finished; none for a server
};

Result<PerfReport> run_perf_client(EventLoop& loop, verbs::Device& device,
                                   const PerfClientOptions& options);
Result<PerfReport> run_perf_server(EventLoop& loop, verbs::Device& device,
                                   const ServerOptions& options);

// By nearest rank. `samples` must not be empty.
Latencies summarise(std::vector<Duration> samples);

// A title line and, if there are rows, their table.
std::string format_table(const PerfReport& report);

}  // namespace twinpath::verbs_tools
