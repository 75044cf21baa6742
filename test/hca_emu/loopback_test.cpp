// Two HCAs on real sockets and the real clock.

#include "hca_emu/link/roce_link.hpp"
#include "test/hca_emu/testbed.hpp"
#include "transport/io/event_loop.hpp"

namespace twinpath::test {
namespace {

constexpr size_t kTransferSize = 8 * kMiB;
constexpr size_t kUsualSocketBuffer = 208 * kKiB;

struct End : ConnectionObserver {
    End(EventLoop& loop, uint32_t host)
        : address(loopback_address(host)),
          device(emu::create_hca(
              loop,
              must(emu::open_roce_link(
                  loop, {.address = address, .socket_buffer_size = kUsualSocketBuffer / 2})),
              {.seed = host})) {
        must(queue_pair->move_to_init({}));
    }
    virtual ~End() = default;

    void on_established(ConstBytes /*private_data*/) override { is_established = true; }
    void on_connect_failed(const ConnectFailure& failure) override {
        ADD_FAILURE() << failure.error.message;
    }
    void on_disconnected() override { is_established = false; }

    IpAddress address;
    std::shared_ptr<Device> device;
    std::unique_ptr<Context> context = must(device->um_open_ca({}));
    std::unique_ptr<ProtectionDomain> domain = must(context->create_protection_domain(nullptr));
    std::unique_ptr<CompletionQueue> completions =
        must(context->create_completion_queue({.capacity = 2}));
    std::unique_ptr<QueuePair> queue_pair =
        must(domain->create_queue_pair({.send_completions = completions.get(),
                                        .receive_completions = completions.get(),
                                        .send_depth = 1,
                                        .receive_depth = 1}));
    Buffer bytes = Buffer(kTransferSize);
    MemoryRegion region = must(domain->register_memory(bytes, kAllAccess));
    std::unique_ptr<Connection> connection;
    bool is_established = false;
};

TEST(Loopback, LongMessagesPassExactlyThroughTheUsualSocketBuffer) {
    const std::unique_ptr<EventLoop> loop = must(EventLoop::create());
    End client(*loop, 1);
    End server(*loop, 2);
    const auto listener = must(server.context->listen(kPort, [&](auto request) {
        server.connection = must(request->accept(*server.queue_pair, {}, server));
    }));
    client.connection = must(
        client.context->connect(*client.queue_pair, {.remote = {server.address, kPort}}, client));
    ASSERT_TRUE(loop->run_until([&] { return server.is_established; }, 30s));

    const LocalSegment local = client.region.local(0, kTransferSize);
    const LocalSegment remote = server.region.local(0, kTransferSize);
    must(server.queue_pair->post_receive({.segments = {&remote, 1}}));
    for (const Opcode opcode : {Opcode::send, Opcode::rdma_write, Opcode::rdma_read}) {
        const Buffer data = pattern(kTransferSize, to_underlying(opcode));
        copy_bytes(data, opcode == Opcode::rdma_read ? server.bytes : client.bytes);
        must(client.queue_pair->post_send(
            {.opcode = opcode, .segments = {&local, 1}, .remote = server.region.remote()}));
        Completion completion{.status = WorkStatus::flushed};
        size_t polled = 0;
        loop->run_until([&] { return (polled += client.completions->poll({&completion, 1})) > 0; },
                        30s);
        ASSERT_EQ(completion.status, WorkStatus::success);
        EXPECT_TRUE(same_bytes(client.bytes, data));
        EXPECT_TRUE(same_bytes(server.bytes, data));
    }

    client.region.reset();
    client.context.reset();
    client.device.reset();
    EXPECT_TRUE(loop->run_until([&] { return !server.is_established; }, 30s));
}

}  // namespace
}  // namespace twinpath::test
