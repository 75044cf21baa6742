#include "test/verbs/fixture.hpp"

namespace twinpath::test {
namespace {

using namespace verbs;
using Connecting = VerbsTest;

TEST_F(Connecting, CarriesPrivateDataBothWays) {
    const Buffer asked = pattern(kMaxRequestData, 1);
    const Buffer answered = pattern(kMaxAcceptData, 2);
    const auto request = request_connection({.connection = {.private_data = asked}});
    EXPECT_EQ(request->peer(), client.address());
    EXPECT_TRUE(is_padded(request->private_data(), asked));

    server.connection =
        must(request->accept(*server.queue_pair, {.private_data = answered}, server));
    await([&] { return client.established && server.established; });
    EXPECT_TRUE(is_padded(*client.established, answered));
    EXPECT_EQ(client.queue_pair->query().state, QpState::ready_to_send);
    EXPECT_EQ(server.queue_pair->query().state, QpState::ready_to_send);
}

TEST_F(Connecting, BothEndsKeepToTheSmallerMtu) {
    connect({.max_mtu = Mtu::b512});
    EXPECT_EQ(client.queue_pair->query().mtu, Mtu::b512);
    EXPECT_EQ(server.queue_pair->query().mtu, Mtu::b512);
    client.post({.opcode = Opcode::rdma_read, .remote = server.region.remote()}, 5000);
    EXPECT_EQ(client.next_completion().status, WorkStatus::success);
}

TEST_F(Connecting, ARequestCanBeAnsweredLaterEvenWithoutItsListener) {
    const auto request = request_connection();
    listener.reset();
    loop->run_for(200ms);
    server.connection = must(request->accept(*server.queue_pair, {}, server));
    await([&] { return client.established && server.established; });
    EXPECT_FALSE(client.failure);
}

TEST_F(Connecting, ARejectBringsItsReasonAndData) {
    const Buffer why = pattern(kMaxRejectData, 3);
    request_connection()->reject(why);
    await([&] { return client.failure.has_value(); });
    EXPECT_EQ(client.failure->error.code, Errc::rejected);
    EXPECT_EQ(client.failure->reject_reason, RejectReason::consumer);
    EXPECT_TRUE(is_padded(client.failure->private_data, why));
}

TEST_F(Connecting, DroppingARequestRejectsIt) {
    request_connection();
    await([&] { return client.failure.has_value(); });
    EXPECT_EQ(client.failure->error.code, Errc::rejected);
}

TEST_F(Connecting, APortWithoutAListenerIsExplained) {
    client.connection = must(client.context->connect(
        *client.queue_pair, {.remote = {server.address(), kServicePort}, .timeout = 20s}, client));
    await([&] { return client.failure.has_value(); });
    EXPECT_EQ(client.failure->reject_reason, RejectReason::no_listener);
    EXPECT_THAT(client.failure->error.message,
                testing::HasSubstr(explain(RejectReason::no_listener)));
}

TEST(ConnectingToSilence, GivesUpAtItsTimeout) {
    const auto loop = must(EventLoop::create());
    const auto loop_that_never_runs = must(EventLoop::create());
    Peer client(*loop, open_device(*loop, End::client));
    const Peer server(*loop_that_never_runs, open_device(*loop_that_never_runs, End::server));
    const auto listener = must(server.context->listen(kServicePort, [](auto /*request*/) {}));

    client.connection = must(client.context->connect(
        *client.queue_pair, {.remote = {server.address(), kServicePort}, .timeout = 100ms},
        client));
    ASSERT_TRUE(loop->run_until([&] { return client.failure.has_value(); }, 20s));
    EXPECT_EQ(client.failure->error.code, Errc::timed_out);
}

TEST_F(Connecting, AcceptFailsOnceThePeerHasGivenUp) {
    const auto request = request_connection();
    client.connection.reset();
    loop->run_for(200ms);
    EXPECT_FALSE(request->accept(*server.queue_pair, {}, server));
}

TEST_F(Connecting, DisconnectingTellsThePeerAndFlushesBothEnds) {
    client.post_receive(1, 64);
    server.post_receive(2, 64);
    connect();
    client.connection.reset();
    await([&] { return server.disconnected; });
    EXPECT_FALSE(client.disconnected);
    EXPECT_EQ(server.queue_pair->query().state, QpState::error);
    EXPECT_EQ(client.next_completion().status, WorkStatus::flushed);
    EXPECT_EQ(server.next_completion().status, WorkStatus::flushed);
}

TEST_F(Connecting, ClosingAContextDisconnects) {
    connect();
    server.context.reset();
    await([&] { return client.disconnected; });
    EXPECT_FALSE(server.disconnected);
}

TEST_F(Connecting, ReconnectingLeavesNothingBehind) {
    const DeviceUsage before = client.device->usage();
    for (int round = 0; round < 10; ++round) {
        connect();
        client.post({.opcode = Opcode::rdma_write}, 0);
        ASSERT_EQ(client.next_completion().status, WorkStatus::success);
        client.renew_queue_pair(client.queue_pair_options());
        server.renew_queue_pair(server.queue_pair_options());
    }
    EXPECT_EQ(client.device->usage(), before);
}

TEST_F(Connecting, RetriesRunOutWhenThePeerFallsSilent) {
    connect({.connection = {.retry_count = 2}, .ack_timeout_code = 10});
    server.queue_pair->move_to_reset();
    client.post({.opcode = Opcode::rdma_write}, 0);
    EXPECT_EQ(client.next_completion().status, WorkStatus::retries_exceeded);
}

TEST_F(Connecting, RefusesMisuse) {
    const ConnectOptions options{.remote = {server.address(), kServicePort}};
    const Buffer too_long(kMaxRequestData + 1);
    EXPECT_TRUE(fails_with(
        client.context->connect(
            *client.queue_pair,
            {.remote = options.remote, .connection = {.private_data = too_long}}, client),
        Errc::invalid_argument));
    EXPECT_TRUE(fails_with(client.context->connect(*server.queue_pair, options, client),
                           Errc::invalid_handle));
    client.queue_pair->move_to_reset();
    EXPECT_TRUE(fails_with(client.context->connect(*client.queue_pair, options, client),
                           Errc::invalid_state));
}

TEST_F(Connecting, APortHasOneListenerAtATime) {
    const auto ignore = [](std::unique_ptr<ConnectRequest> /*request*/) {};
    listener = must(server.context->listen(kServicePort, ignore));
    EXPECT_TRUE(fails_with(server.context->listen(kServicePort, ignore), Errc::in_use));
    listener.reset();
    EXPECT_TRUE(server.context->listen(kServicePort, ignore));
}

TEST_F(Connecting, WorksByHandWithoutTheConnectionManager) {
    const Psn psn(0xfffffe);
    for (const auto& [one, other] : {std::pair(&client, &server), std::pair(&server, &client)}) {
        const auto moved = one->queue_pair->move_to_ready_to_receive(
            {.peer = other->address(),
             .peer_queue_pair = other->queue_pair->number(),
             .expected_psn = psn});
        SKIP_IF_UNSUPPORTED(moved);
        must(moved);
        must(one->queue_pair->move_to_ready_to_send({.first_psn = psn}));
    }
    server.post_receive(1, 8192);
    client.post({}, 8192);
    EXPECT_EQ(server.next_completion().length, 8192U);
}

}  // namespace
}  // namespace twinpath::test
