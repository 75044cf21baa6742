// Contexts, completion queues, queue pair states, shared receive queues, UD and QP1.

#include <poll.h>

#include "test/hca_emu/testbed.hpp"
#include "transport/io/text.hpp"
#include "transport/verbs/cm_messages.hpp"
#include "transport/verbs/connection_query.hpp"

namespace twinpath::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

using Contexts = ConnectedPair;

TEST_F(Contexts, AUserContextWorksBesideAPrivilegedOneButHasNoPrivileges) {
    const auto privileged = std::exchange(a.context, must(a.device->um_open_ca({})));
    const auto domain = std::exchange(a.domain, must(a.context->create_protection_domain(nullptr)));
    Side user(a);
    Side peer(b);
    connect(user, peer);
    EXPECT_EQ(user.run({.opcode = Opcode::rdma_write}), WorkStatus::success);
    EXPECT_EQ(client.run({.opcode = Opcode::rdma_write}), WorkStatus::success);

    EXPECT_TRUE(fails_with(a.context->dma_adapter(), Errc::permission_denied));
    EXPECT_TRUE(fails_with(a.domain->fast_register({}, {}), Errc::permission_denied));
    EXPECT_TRUE(fails_with(a.domain->register_physical({}, 0, {}), Errc::permission_denied));
    EXPECT_TRUE(fails_with(a.context->open_management(ManagementClass::device_management, {}),
                           Errc::permission_denied));
    EXPECT_TRUE(
        fails_with(a.domain->create_queue_pair({.send_completions = client.completions.get()}),
                   Errc::invalid_handle));
    EXPECT_TRUE(fails_with(a.context->connect(*client.queue_pair, {}, user), Errc::invalid_handle));
}

TEST_F(Contexts, ClosingOneFreesAllThatItOwns) {
    Memory memory(a, 8, 1);
    client.post({}, {memory.all()});
    a.context.reset();
    EXPECT_EQ(a.device->usage(), DeviceUsage{});
    EXPECT_EQ(client.queue_pair->owner(), nullptr);
    EXPECT_TRUE(fails_with(client.queue_pair->post_send({}), Errc::invalid_handle));
    EXPECT_TRUE(fails_with(client.queue_pair->post_receive({}), Errc::invalid_handle));
    EXPECT_TRUE(fails_with(client.queue_pair->move_to_init({}), Errc::invalid_handle));
    EXPECT_TRUE(fails_with(a.domain->register_memory(memory.bytes, {}), Errc::invalid_handle));
    network.settle();
    EXPECT_THAT(client.poll(), IsEmpty());
    EXPECT_EQ(server.disconnections, 1);
}

TEST_F(Contexts, DestroyingACqInUseFreesItsQueuePairs) {
    client.completions.reset();
    EXPECT_TRUE(fails_with(client.queue_pair->post_send({}), Errc::invalid_handle));
    network.settle();
    EXPECT_EQ(server.disconnections, 1);
}

TEST_F(Contexts, AnEventHandlerMayCloseItsContext) {
    std::unique_ptr<Context> context;
    int calls = 0;
    context = must(a.device->um_open_ca({[&](const AsyncEvent&) {
        context.reset();
        ++calls;
    }}));
    a.link->inject({.kind = emu::FaultKind::flap, .time = 1ms});
    network.scheduler.run_for(5ms);
    EXPECT_EQ(calls, 1);
}

TEST_F(Contexts, NoEventNamesAnObjectThatHasBeenDestroyed) {
    Memory memory(a, 8, 1);
    client.post({.opcode = Opcode::rdma_write}, {memory.all()});
    ASSERT_TRUE(network.scheduler.run_until([&] { return server.state() == QpState::error; }));
    server.queue_pair.reset();
    network.settle();
    EXPECT_THAT(b.events, IsEmpty());
}

TEST_F(Contexts, TheVendorCallReadsTheDeviceAndChecksItsHandles) {
    Buffer output(256);
    const auto call = [&](VendorCommand command, std::vector<const Handle*> handles = {},
                          uint32_t offset = 0) {
        return a.context->ci_call({command, handles, offset, output});
    };
    const auto text = [&](size_t size) { return text_field(ConstBytes(output).first(size)); };
    EXPECT_EQ(must(call(VendorCommand::read_configuration_space, {}, 0x44)), 256 - 0x44);
    EXPECT_EQ(to_hex(ConstBytes(output).first(8)), to_string(a.device->attributes().ca_guid));
    EXPECT_EQ(text(must(call(VendorCommand::read_firmware_version))),
              a.device->attributes().firmware_version);
    EXPECT_THAT(text(must(call(VendorCommand::describe_queue_pair, {client.queue_pair.get()}))),
                testing::HasSubstr("RC, ready to send, peer 10.0.0.2"));

    EXPECT_TRUE(
        fails_with(call(VendorCommand::read_configuration_space, {}, 256), Errc::invalid_argument));
    EXPECT_TRUE(fails_with(call(VendorCommand::read_firmware_version, {a.domain.get()}),
                           Errc::invalid_argument));
    EXPECT_TRUE(fails_with(call(VendorCommand::describe_queue_pair, {a.domain.get()}),
                           Errc::invalid_argument));
    EXPECT_TRUE(fails_with(call(VendorCommand::describe_queue_pair, {server.queue_pair.get()}),
                           Errc::invalid_handle));
    output.resize(1);
    EXPECT_TRUE(fails_with(call(VendorCommand::read_firmware_version), Errc::invalid_argument));
}

struct Wakeups : TwoHosts {
    void connect_with(CompletionQueueOptions options) {
        options.consumer_context = this;
        queue = must(b.context->create_completion_queue(options));
        server.emplace(b, QueuePairOptions{.receive_completions = queue.get()});
        connect(client, *server);
    }
    void deliver(Flags<WorkFlag> send_flags = {}, Flags<WorkFlag> receive_flags = {}) {
        must(server->queue_pair->post_receive({.id = 7, .flags = receive_flags}));
        client.post({.flags = send_flags});
        network.settle();
    }

    std::unique_ptr<CompletionQueue> queue;
    Side client{a};
    std::optional<Side> server;
};

TEST_F(Wakeups, OnlySolicitedCompletionsWakeACqArmedForThem) {
    int wakeups = 0;
    connect_with({.capacity = 8, .on_wake = [&](ConsumerContext) { ++wakeups; }});
    queue->arm(WakeOn::solicited);
    deliver();
    EXPECT_EQ(wakeups, 0);
    deliver(WorkFlag::solicited);
    deliver(WorkFlag::solicited);
    EXPECT_EQ(wakeups, 1);
    queue->arm(WakeOn::solicited);
    deliver({}, WorkFlag::local_solicited);
    EXPECT_EQ(wakeups, 2);
}

TEST_F(Wakeups, ConsumerFlagsAndContextsComeBack) {
    connect_with({.capacity = 8});
    deliver({WorkFlag::consumer0, WorkFlag::fence}, WorkFlag::consumer1);
    EXPECT_EQ(client.next_completion().flags, WorkFlag::consumer0);
    Completion received;
    ASSERT_EQ(queue->poll({&received, 1}), 1);
    EXPECT_EQ(received.id, 7);
    EXPECT_EQ(received.flags, WorkFlag::consumer1);
    EXPECT_EQ(received.queue_pair_context, &*server);
    EXPECT_TRUE(fails_with(server->queue_pair->post_receive({.flags = WorkFlag::unsignalled}),
                           Errc::invalid_argument));
}

TEST_F(Wakeups, TheCallbackMayDestroyTheHcaAndTheSendIsStillAcknowledged) {
    connect_with({.capacity = 8, .on_wake = [this](ConsumerContext) {
                      server.reset();
                      queue.reset();
                      b.context.reset();
                      b.device.reset();
                  }});
    queue->arm(WakeOn::any);
    deliver();
    EXPECT_EQ(client.next_completion().status, WorkStatus::success);
    EXPECT_EQ(client.disconnections, 1);
}

TEST_F(Wakeups, AChannelIsReadableWhileAnEventWaits) {
    const auto channel = must(b.context->create_completion_channel(nullptr));
    const auto is_readable = [&] {
        pollfd request{.fd = channel->file_descriptor(), .events = POLLIN};
        return ::poll(&request, 1, 0) == 1;
    };
    connect_with({.capacity = 8, .channel = channel.get()});
    queue->arm(WakeOn::any);
    EXPECT_FALSE(is_readable());
    deliver();
    EXPECT_TRUE(is_readable());
    EXPECT_EQ(channel->take_event(), this);
    EXPECT_FALSE(is_readable());

    queue->arm(WakeOn::any);
    deliver();
    queue.reset();
    EXPECT_FALSE(is_readable());
    EXPECT_EQ(channel->take_event(), std::nullopt);
}

TEST_F(Wakeups, AnOverrunRaisesOneEventAndFailsEveryQueuePairOfTheCq) {
    connect_with({.capacity = 1});
    Side bystander(b, {.receive_completions = queue.get()});
    bystander.post_receive();
    deliver();
    deliver();
    ASSERT_THAT(b.event_kinds(), ElementsAre(EventKind::cq_overrun));
    EXPECT_EQ(b.events[0].object_context, this);
    EXPECT_EQ(server->state(), QpState::error);
    EXPECT_EQ(bystander.state(), QpState::error);
}

TEST_F(Wakeups, DestroyingAQueuePairRemovesOnlyItsCompletions) {
    connect_with({.capacity = 8});
    Side other(b, {.receive_completions = queue.get()});
    deliver();
    other.post_receive();
    other.queue_pair->move_to_error();
    deliver();
    server.reset();
    std::array<Completion, 8> left;
    ASSERT_EQ(queue->poll(left), 1);
    EXPECT_EQ(left[0].queue_pair_context, &other);
}

using QueuePairs = TwoHosts;

TEST_F(QueuePairs, ARefusedTransitionChangesNothing) {
    Side side(a);
    QueuePair& queue_pair = *side.queue_pair;
    EXPECT_TRUE(fails_with(queue_pair.move_to_ready_to_send({}), Errc::invalid_state));
    EXPECT_TRUE(fails_with(queue_pair.post_send({}), Errc::invalid_state));
    EXPECT_TRUE(fails_with(queue_pair.move_to_ready_to_receive({}), Errc::invalid_argument));
    EXPECT_TRUE(
        fails_with(queue_pair.move_to_ready_to_receive({.peer = b.address, .mtu = Mtu{300}}),
                   Errc::invalid_argument, "MTU"));
    EXPECT_EQ(side.state(), QpState::init);
    must(queue_pair.move_to_ready_to_receive({.peer = b.address}));
    EXPECT_TRUE(
        fails_with(queue_pair.move_to_ready_to_send({.retry_count = 8}), Errc::invalid_argument));
    EXPECT_EQ(side.state(), QpState::ready_to_receive);
}

TEST_F(QueuePairs, ErrorFlushesWorkAndResetDiscardsIt) {
    Side side(a);
    side.post_receive();
    side.queue_pair->move_to_reset();
    EXPECT_TRUE(fails_with(side.queue_pair->post_receive({}), Errc::invalid_state));
    must(side.queue_pair->move_to_init({}));
    side.post_receive();
    side.queue_pair->move_to_error();
    side.post({.flags = WorkFlag::unsignalled});
    EXPECT_THAT(side.poll(),
                testing::AllOf(SizeIs(2), testing::Each(testing::Field(&Completion::status,
                                                                       WorkStatus::flushed))));
}

TEST_F(QueuePairs, InlineDataIsCopiedWhenItIsPosted) {
    Side client(a, {.max_inline_bytes = 16});
    Side server(b);
    connect(client, server);
    Memory target(b, 16, 1);
    server.post_receive({target.all()});
    Buffer data = pattern(16, 2);
    const LocalSegment segment{reinterpret_cast<uintptr_t>(data.data()), 16};
    client.post({.flags = WorkFlag::inline_data}, {segment});
    std::ranges::fill(data, std::byte{});
    network.settle();
    EXPECT_EQ(target.bytes, pattern(16, 2));

    const std::array twice{segment, segment};
    EXPECT_TRUE(fails_with(
        client.queue_pair->post_send({.flags = WorkFlag::inline_data, .segments = twice}),
        Errc::invalid_argument, "inline"));
}

TEST_F(QueuePairs, ShareReceivesAndReportTheLimitOnce) {
    const auto shared =
        must(b.domain->create_shared_receive_queue({.depth = 4, .consumer_context = this}));
    Side first(a);
    Side second(a);
    Side first_server(b, {.shared_receives = shared.get()});
    Side second_server(b, {.shared_receives = shared.get()});
    connect(first, first_server);
    connect(second, second_server);
    for (uint64_t id = 0; id < 4; ++id) {
        must(shared->post_receive({.id = id}));
    }
    EXPECT_TRUE(fails_with(shared->post_receive({}), Errc::exhausted));
    EXPECT_TRUE(fails_with(first_server.queue_pair->post_receive({}), Errc::invalid_argument));
    must(shared->arm_limit(3));

    first.run({});
    EXPECT_THAT(b.events, IsEmpty());
    first_server.queue_pair->move_to_error();
    second.run({});
    second.run({});
    EXPECT_THAT(first_server.poll(), SizeIs(1));
    EXPECT_EQ(second_server.next_completion().id, 1);
    ASSERT_THAT(b.event_kinds(),
                ElementsAre(EventKind::qp_last_receive, EventKind::srq_limit_reached));
    EXPECT_EQ(b.events[0].object_context, &first_server);
    EXPECT_EQ(b.events[1].object_context, this);
}

struct Datagrams : TwoHosts {
    Datagrams() {
        for (Side* side : {&sender, &receiver}) {
            must(side->queue_pair->move_to_ready_to_receive({}));
            must(side->queue_pair->move_to_ready_to_send({}));
        }
    }
    void send(size_t size) {
        sender.run({.opcode = Opcode::send_with_immediate, .immediate = 9, .destination = &to},
                   {source.region.local(0, size)});
        network.settle();
    }

    Side sender{a, {.type = QpType::unreliable_datagram}};
    Side receiver{b, {.type = QpType::unreliable_datagram}, {.queue_key = QKey{5}}};
    DatagramDestination to{b.address, receiver.queue_pair->number(), QKey{5}};
    Memory source{a, 4097, 1};
    Memory target{b, kGlobalRouteHeaderSize + 3, 2};
};

TEST_F(Datagrams, ArriveBehindTheSendersIpHeader) {
    receiver.post_receive({target.all()});
    send(3);
    const Completion completion = receiver.next_completion();
    EXPECT_EQ(completion.length, target.bytes.size());
    EXPECT_EQ(completion.immediate, 9);
    EXPECT_EQ(completion.source_queue_pair, sender.queue_pair->number());
    EXPECT_EQ(to_hex(ConstBytes(target.bytes).subspan(20, 20)),
              "4500003c00004000401126af0a0000010a000002");
    EXPECT_TRUE(same_bytes(ConstBytes(target.bytes).last(3), ConstBytes(source.bytes).first(3)));
}

TEST_F(Datagrams, ThatCannotBeTakenDoNoHarm) {
    send(3);
    EXPECT_EQ(b.counter("dropped_datagrams"), 1);
    receiver.post_receive({target.all()});
    send(4);
    EXPECT_EQ(receiver.next_completion().status, WorkStatus::local_length_error);
    receiver.post_receive({target.all()});
    to.queue_key = QKey{6};
    send(3);
    EXPECT_EQ(b.counter("dropped_bad_queue_key"), 1);
    EXPECT_TRUE(target.is_untouched());
    EXPECT_EQ(receiver.state(), QpState::ready_to_send);
}

TEST_F(Datagrams, AreSingleSendsWithADestination) {
    const LocalSegment too_long = source.all();
    for (const SendRequest& request :
         {SendRequest{}, SendRequest{.opcode = Opcode::rdma_write, .destination = &to},
          SendRequest{.segments = {&too_long, 1}, .destination = &to}}) {
        EXPECT_TRUE(fails_with(sender.queue_pair->post_send(request), Errc::invalid_argument));
    }
}

using Management = TwoHosts;

TEST_F(Management, EveryAgentOfAClassGetsADatagramUnlessItHasBeenDestroyed) {
    constexpr ManagementClass kClass = ManagementClass::device_management;
    std::array<std::unique_ptr<ManagementAgent>, 3> agents;
    std::vector<size_t> called;
    for (size_t index = 0; index < agents.size(); ++index) {
        agents[index] = must(
            b.context->open_management(kClass, [&, index](const IpAddress& from, const Mad& mad) {
                agents[1].reset();
                called.push_back(index);
                EXPECT_EQ(from, a.address);
                EXPECT_EQ(mad.header.transaction_id.get(), 42);
            }));
    }
    const auto sender = must(a.context->open_management(kClass, {}));
    sender->send(b.address, {{.management_class = kClass, .transaction_id = 42}});
    sender->send(b.address, {{.management_class = ManagementClass{0x03}}});
    network.settle();
    EXPECT_THAT(called, ElementsAre(0, 2));
    EXPECT_EQ(b.counter("dropped_mads"), 1);
}

TEST_F(Management, AQueryTakesTheReplyToAnothersDisconnectForThatAloneAndNoOtherConnections) {
    using Question = ConnectionQuery::Question;
    std::vector<Question> answers;
    const auto query = must(ConnectionQuery::open(
        *a.context, b.address, {.peer = b.address, .local_id = 7, .remote_id = 9},
        [&](Question answered) { answers.push_back(answered); }));
    const auto peer = must(b.context->open_management(ManagementClass::connection_management, {}));
    peer->send(a.address, cm::make_mad(42, cm::DisconnectReply{{.sender = 9, .recipient = 8}}));
    network.settle();
    EXPECT_THAT(answers, IsEmpty());
    peer->send(a.address, cm::make_mad(42, cm::DisconnectReply{{.sender = 9, .recipient = 7}}));
    network.settle();
    EXPECT_THAT(answers, ElementsAre(Question::end_it));
}

}  // namespace
}  // namespace twinpath::test
