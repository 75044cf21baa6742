#include "tools/lab/verbs/perf.hpp"

#include <fmt/core.h>

#include "tools/lab/verbs/session.hpp"
#include "transport/io/text.hpp"

namespace twinpath::verbs_tools {
namespace {

using verbs::Access;
using verbs::Opcode;
// The loop's own clock is read only once in each pass.
using Stopwatch = std::chrono::steady_clock;

constexpr uint32_t kPlanMagic = 0x54505031;  // "TPP1"
constexpr uint64_t kWarmUpIterations = 10;
constexpr uint32_t kLatencyDepth = 4;
// The server posts a receive again only after its ACK has made room at the client.
constexpr uint32_t kServerDepthFactor = 2;

// The private data of the request and, with the server's buffer, of the reply.
struct Plan {
    bool is_valid() const {
        return magic.get() == kPlanMagic && operation <= PerfOperation::read &&
               measure <= PerfMeasure::bandwidth && depth.get() >= 1 &&
               depth.get() <= kMaxPerfDepth && buffer_size.get() >= 1 &&
               buffer_size.get() <= kMaxPerfSize;
    }
    bool is_echoed() const {
        return measure == PerfMeasure::latency && operation != PerfOperation::read;
    }
    verbs::RemoteAddress buffer() const { return {address.get(), verbs::RKey{key.get()}}; }

    Be32 magic = kPlanMagic;
    PerfOperation operation{};
    PerfMeasure measure{};
    Be16 depth;
    Be32 buffer_size;
    Be32 key;
    Be64 address;
};
static_assert(sizeof(Plan) == 24);

Opcode opcode_of(const Plan& plan) {
    switch (plan.operation) {
        case PerfOperation::send:
            return Opcode::send;
        case PerfOperation::write:
            return plan.is_echoed() ? Opcode::rdma_write_with_immediate : Opcode::rdma_write;
        case PerfOperation::read:
            break;
    }
    return Opcode::rdma_read;
}

// One end of a test. Every message uses the same buffer, whose contents mean nothing.
class Tester {
public:
    explicit Tester(Session& session) : session_(session) {}

    // Returns the plan to send to the peer.
    Result<Plan> prepare(Plan plan, uint32_t depth) {
        TWINPATH_TRY(session_.create_queues(depth));
        const auto buffer =
            session_.allocate(plan.buffer_size.get(),
                              {Access::local_write, Access::remote_read, Access::remote_write});
        TWINPATH_TRY(buffer);
        buffer_ = *buffer;
        std::ranges::fill(buffer_->bytes(), std::byte{1});  // no page faults in the measurement
        for (uint32_t i = 0; i < depth; ++i) {
            TWINPATH_TRY(post_receive());
        }
        plan.address = buffer_->region.remote().address;
        plan.key = to_underlying(buffer_->region.remote().key);
        return plan;
    }

    Result<PerfRow> measure(const Plan& server, size_t size, uint64_t iterations) {
        const bool is_latency = server.measure == PerfMeasure::latency;
        std::vector<Duration> samples;
        samples.reserve(is_latency ? iterations : 0);
        const Stopwatch::time_point start = Stopwatch::now();
        for (uint64_t i = 0; i < iterations; ++i) {
            if (is_latency) {
                const Result<Duration> latency = time_one(server, size);
                TWINPATH_TRY(latency);
                samples.push_back(*latency);
            } else {
                TWINPATH_TRY(post(server, size));
            }
        }
        TWINPATH_TRY(session_.await_posted());
        return PerfRow{.size = size,
                       .iterations = iterations,
                       .elapsed = Stopwatch::now() - start,
                       .latencies = is_latency ? summarise(std::move(samples)) : Latencies{}};
    }

    // Ends only by failing, as it does when the client leaves.
    Result<void> serve(const Plan& client) {
        while (true) {
            const Result<uint32_t> length = session_.await_receive();
            TWINPATH_TRY(length);
            TWINPATH_TRY(post_receive());
            if (client.is_echoed()) {
                TWINPATH_TRY(post(client, *length));
            }
        }
    }

private:
    Result<void> post(const Plan& peer, size_t size) {
        return session_.post(opcode_of(peer), buffer_->region.local(0, size), peer.buffer());
    }

    Result<void> post_receive() {
        return session_.post_receive(buffer_->region.local(0, buffer_->bytes().size()));
    }

    Result<Duration> time_one(const Plan& server, size_t size) {
        const Stopwatch::time_point start = Stopwatch::now();
        TWINPATH_TRY(post(server, size));
        if (!server.is_echoed()) {
            TWINPATH_TRY(session_.await_posted());
            return Stopwatch::now() - start;
        }
        TWINPATH_TRY(session_.await_receive());
        const Duration round_trip = Stopwatch::now() - start;
        TWINPATH_TRY(post_receive());
        return round_trip / 2;
    }

    Session& session_;
    const Session::Buffer* buffer_ = nullptr;
};

Result<Plan> make_plan(const PerfClientOptions& options) {
    if (options.sizes.empty() || std::ranges::max(options.sizes) > kMaxPerfSize) {
        return Error{Errc::invalid_argument,
                     "a size is missing or too large; give at most " + format_size(kMaxPerfSize)};
    }
    if (options.iterations == 0 || options.iterations > kMaxPerfIterations) {
        return Error{Errc::invalid_argument, fmt::format("cannot run {} iterations; give 1 to {}",
                                                         options.iterations, kMaxPerfIterations)};
    }
    if (options.depth == 0 || options.depth > kMaxPerfDepth) {
        return Error{Errc::invalid_argument, fmt::format("the depth cannot be {}; give 1 to {}",
                                                         options.depth, kMaxPerfDepth)};
    }
    const uint32_t depth = options.measure == PerfMeasure::latency ? kLatencyDepth : options.depth;
    return Plan{
        .operation = options.operation,
        .measure = options.measure,
        .depth = static_cast<uint16_t>(depth),
        .buffer_size = static_cast<uint32_t>(std::max<size_t>(std::ranges::max(options.sizes), 1))};
}

Result<Plan> read_plan(ConstBytes private_data) {
    const std::optional<Plan> plan = load<Plan>(private_data);
    if (!plan || !plan->is_valid()) {
        return Error{Errc::malformed,
                     "the peer does not speak Twinpath's latency and bandwidth test; check the "
                     "port and what runs there"};
    }
    return *plan;
}

Result<void> run_tests(Session& session, const PerfClientOptions& options, PerfReport& report) {
    const Result<Plan> plan = make_plan(options);
    TWINPATH_TRY(plan);
    Tester tester(session);
    const Result<Plan> offer = tester.prepare(*plan, plan->depth.get());
    TWINPATH_TRY(offer);
    const Result<ConstBytes> reply = session.connect(options.client, bytes_of(*offer));
    TWINPATH_TRY(reply);
    const Result<Plan> server = read_plan(*reply);
    TWINPATH_TRY(server);
    for (const size_t size : options.sizes) {
        TWINPATH_TRY(tester.measure(*server, size, kWarmUpIterations));
        const Result<PerfRow> row = tester.measure(*server, size, options.iterations);
        TWINPATH_TRY(row);
        report.rows.push_back(*row);
    }
    return {};
}

Result<void> serve_tests(Session& session, const ServerOptions& options, PerfReport& report) {
    const auto request = session.listen(options);
    TWINPATH_TRY(request);
    const Result<Plan> client = read_plan((*request)->private_data());
    TWINPATH_TRY(client);
    report = {(*request)->peer(), client->operation, client->measure};
    Tester tester(session);
    const Result<Plan> reply = tester.prepare(*client, kServerDepthFactor * client->depth.get());
    TWINPATH_TRY(reply);
    TWINPATH_TRY(session.accept(**request, bytes_of(*reply)));
    return tester.serve(*client);
}

std::string_view describe(PerfOperation operation) {
    switch (operation) {
        case PerfOperation::send:
            return "SEND";
        case PerfOperation::write:
            return "RDMA WRITE";
        case PerfOperation::read:
            break;
    }
    return "RDMA READ";
}

double microseconds(Duration duration) {
    return std::chrono::duration<double, std::micro>(duration).count();
}

}  // namespace

double PerfRow::messages_per_second() const {
    return static_cast<double>(iterations) / in_seconds(elapsed);
}

double PerfRow::mib_per_second() const {
    return messages_per_second() * static_cast<double>(size) / kMiB;
}

Result<PerfReport> run_perf_client(EventLoop& loop, verbs::Device& device,
                                   const PerfClientOptions& options) {
    Session session(loop, options.client.stop_requested);
    TWINPATH_TRY(session.open(device));
    PerfReport report{options.client.server.address, options.operation, options.measure};
    if (const auto outcome = run_tests(session, options, report);
        !outcome && !session.was_stopped()) {
        return outcome.error();
    }
    return report;
}

Result<PerfReport> run_perf_server(EventLoop& loop, verbs::Device& device,
                                   const ServerOptions& options) {
    Session session(loop, options.stop_requested);
    TWINPATH_TRY(session.open(device));
    PerfReport report;
    if (const auto outcome = serve_tests(session, options, report);
        !outcome && !session.was_stopped() && !session.peer_has_left()) {
        return outcome.error();
    }
    return report;
}

Latencies summarise(std::vector<Duration> samples) {
    std::ranges::sort(samples);
    const auto percentile = [&](size_t percent) {
        return samples[(samples.size() * percent + 99) / 100 - 1];
    };
    return {samples.front(), percentile(50), percentile(99), samples.back()};
}

std::string format_table(const PerfReport& report) {
    const bool is_latency = report.measure == PerfMeasure::latency;
    std::string table = fmt::format("{} {} with {}\n", describe(report.operation),
                                    is_latency ? "latency" : "bandwidth", report.peer.to_string());
    if (report.rows.empty()) {
        return table;
    }
    table += fmt::format("{:>10}{:>12}", "bytes", "iterations");
    table += is_latency ? fmt::format("{:>12}{:>12}{:>12}{:>12}\n", "min us", "median us", "p99 us",
                                      "max us")
                        : fmt::format("{:>12}{:>12}\n", "MiB/s", "messages/s");
    for (const PerfRow& row : report.rows) {
        const Latencies& latencies = row.latencies;
        table += fmt::format("{:>10}{:>12}", row.size, row.iterations);
        table += is_latency
                     ? fmt::format("{:>12.2f}{:>12.2f}{:>12.2f}{:>12.2f}\n",
                                   microseconds(latencies.min), microseconds(latencies.median),
                                   microseconds(latencies.p99), microseconds(latencies.max))
                     : fmt::format("{:>12.2f}{:>12.0f}\n", row.mib_per_second(),
                                   row.messages_per_second());
    }
    return table;
}

}  // namespace twinpath::verbs_tools
