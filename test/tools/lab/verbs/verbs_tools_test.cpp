#include <atomic>
#include <future>

#include "test/verbs/fixture.hpp"
#include "tools/lab/verbs/perf.hpp"
#include "tools/lab/verbs/rping.hpp"
#include "tools/lab/verbs/session.hpp"

namespace twinpath::test {
namespace {

using namespace verbs_tools;
using testing::StartsWith;

// The tools run their own loops, so the server has a thread.
class VerbsTools : public testing::Test {
protected:
    // Returns once `serve` listens.
    template <typename Serve>
    auto start_server(Serve serve) {
        auto listening = std::make_shared<std::promise<IpAddress>>();
        auto address = listening->get_future();
        auto outcome = std::async(std::launch::async, [this, serve, listening]() mutable {
            const auto promise = std::move(listening);
            const auto server_loop = must(EventLoop::create());
            const auto hca = open_device(*server_loop, End::server);
            auto result =
                serve(*server_loop, *hca,
                      ServerOptions{
                          .port = kServicePort,
                          .on_listening = [&] { promise->set_value(hca->query_port().address); },
                          .stop_requested = [this] { return stop_server.load(); }});
            server_loop->run_for(10ms);  // for the last packets
            return result;
        });
        listening.reset();
        client.server = {address.get(), kServicePort};
        return outcome;
    }

    auto start_rping_server() {
        return start_server(
            [](EventLoop& its_loop, verbs::Device& hca, const ServerOptions& server) {
                return run_rping_server(its_loop, hca, {.server = server});
            });
    }

    template <typename Report>
    Result<Report> finish(std::future<Result<Report>>& server) {
        while (server.wait_for(0s) != std::future_status::ready) {
            loop->run_for(1ms);
        }
        return server.get();
    }

    std::unique_ptr<EventLoop> loop = must(EventLoop::create());
    std::shared_ptr<verbs::Device> device = open_device(*loop, End::client);
    ClientOptions client;
    std::atomic<bool> stop_server = false;
};

TEST_F(VerbsTools, BothEndsOfRpingCountThePings) {
    auto server = start_rping_server();
    std::string last;
    const RpingReport report = must(run_rping_client(
        *loop, *device, {.client = client, .count = 5, .size = 70'001, .on_ping = [&](auto text) {
                             last = text;
                         }}));
    EXPECT_EQ(report.pings, 5U);
    EXPECT_THAT(last, StartsWith("rdma-ping-4: "));
    EXPECT_EQ(must(finish(server)).bytes, 5U * 70'001);
    EXPECT_EQ(device->usage(), verbs::DeviceUsage{});
}

TEST_F(VerbsTools, RpingRunsUntilItIsStopped) {
    auto server = start_rping_server();
    int pings = 0;
    client.stop_requested = [&] { return pings == 3; };
    const auto report =
        run_rping_client(*loop, *device, {.client = client, .on_ping = [&](auto) { ++pings; }});
    EXPECT_EQ(must(report).pings, 3U);
    EXPECT_TRUE(finish(server));
}

TEST_F(VerbsTools, AServerCanBeStoppedBeforeAClientComes) {
    stop_server = true;
    auto server = start_rping_server();
    EXPECT_TRUE(must(finish(server)).peer.is_unspecified());
}

Result<bool> answer_without_writing(EventLoop& loop, verbs::Device& device,
                                    const ServerOptions& options) {
    Session session(loop, {});
    must(session.open(device));
    const auto request = must(session.listen(options));
    must(session.create_queues(2));
    const auto message =
        must(session.allocate(16, verbs::Access::local_write))->region.local(0, 16);
    must(session.post_receive(message));
    must(session.accept(*request, {}));
    while (session.await_receive()) {
        must(session.post_receive(message));
        must(session.post(verbs::Opcode::send, message));
    }
    return session.peer_has_left();
}

TEST_F(VerbsTools, RpingNoticesWrongData) {
    auto server = start_server(answer_without_writing);
    EXPECT_TRUE(fails_with(run_rping_client(*loop, *device, {.client = client, .count = 1}),
                           Errc::io_error, "ping 0 came back changed"));
    EXPECT_TRUE(must(finish(server)));
}

TEST_F(VerbsTools, ThePerfServerRefusesAnotherProtocol) {
    auto server = start_server(run_perf_server);
    EXPECT_TRUE(fails_with(run_rping_client(*loop, *device, {.client = client}), Errc::rejected));
    EXPECT_TRUE(fails_with(finish(server), Errc::malformed));
}

TEST_F(VerbsTools, EveryOperationIsMeasuredAtEverySize) {
    for (const auto operation : {PerfOperation::send, PerfOperation::write, PerfOperation::read}) {
        for (const auto measure : {PerfMeasure::latency, PerfMeasure::bandwidth}) {
            auto server = start_server(run_perf_server);
            const auto report = run_perf_client(*loop, *device,
                                                {.client = client,
                                                 .operation = operation,
                                                 .measure = measure,
                                                 .sizes = {0, 20'000},
                                                 .iterations = 30,
                                                 .depth = 8});
            const PerfReport served = must(finish(server));
            const std::vector<PerfRow> rows = must(report).rows;
            EXPECT_EQ(served.operation, operation);
            ASSERT_EQ(rows.size(), 2U);
            EXPECT_EQ(rows[1].size, 20'000U);
            EXPECT_EQ(rows[1].latencies.min > 0s, measure == PerfMeasure::latency);
        }
    }
}

TEST_F(VerbsTools, OptionsOutOfRangeAreRefused) {
    const auto refused = [&](const PerfClientOptions& options) {
        return fails_with(run_perf_client(*loop, *device, options), Errc::invalid_argument);
    };
    EXPECT_TRUE(refused({.sizes = {}}));
    EXPECT_TRUE(refused({.sizes = {kMaxPerfSize + 1}}));
    EXPECT_TRUE(refused({.iterations = 0}));
    EXPECT_TRUE(refused({.depth = kMaxPerfDepth + 1}));
    EXPECT_TRUE(fails_with(run_rping_client(*loop, *device, {.size = 0}), Errc::invalid_argument));
}

TEST(PerfReport, PercentilesAreByNearestRank) {
    std::vector<Duration> samples;
    for (int sample = 200; sample > 0; --sample) {
        samples.emplace_back(sample * 1us);
    }
    const Latencies latencies = summarise(samples);
    EXPECT_EQ(latencies.min, 1us);
    EXPECT_EQ(latencies.median, 100us);
    EXPECT_EQ(latencies.p99, 198us);
    EXPECT_EQ(latencies.max, 200us);
}

TEST(PerfReport, TheTableGivesBandwidthAndMessageRate) {
    EXPECT_EQ(format_table({.peer = IpAddress::from_v4(0x7f000001),
                            .operation = PerfOperation::read,
                            .measure = PerfMeasure::bandwidth,
                            .rows = {{.size = 65536, .iterations = 1000, .elapsed = 500ms}}}),
              "RDMA READ bandwidth with 127.0.0.1\n"
              "     bytes  iterations       MiB/s  messages/s\n"
              "     65536        1000      125.00        2000\n");
}

}  // namespace
}  // namespace twinpath::test
