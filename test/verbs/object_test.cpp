#include "test/verbs/fixture.hpp"

namespace twinpath::test {
namespace {

using namespace verbs;
using Objects = VerbsTest;

TEST_F(Objects, TheDeviceDescribesItselfAndItsPort) {
    const PortAttributes port = client.device->query_port();
    EXPECT_NE(client.device->attributes().ca_guid, Guid{});
    EXPECT_GE(client.device->attributes().max_queue_depth, kQueueDepth);
    EXPECT_EQ(port.state, PortState::active);
    EXPECT_LE(port.active_mtu, port.max_mtu);
    EXPECT_FALSE(client.device->counters().empty());

    bool has_own_address = false;
    for (uint32_t index = 0; index < port.gid_count && !has_own_address; ++index) {
        const Result<IpAddress> gid = client.device->query_gid(index);
        has_own_address = gid && *gid == port.address;
    }
    EXPECT_TRUE(has_own_address);
    EXPECT_FALSE(client.device->query_gid(port.gid_count));
}

TEST_F(Objects, AUserContextIsRefusedWhatIsPrivileged) {
    const auto user = must(client.device->um_open_ca({}));
    const auto domain = must(user->create_protection_domain(nullptr));
    const DmaMapping mapping =
        must(must(client.context->dma_adapter())->map(client.memory, DmaDirection::to_device));
    const DmaRange range = mapping.range();
    EXPECT_FALSE(user->is_privileged());
    EXPECT_TRUE(fails_with(user->dma_adapter(), Errc::permission_denied));
    EXPECT_TRUE(fails_with(domain->fast_register(mapping, {}), Errc::permission_denied));
    EXPECT_TRUE(fails_with(domain->register_physical({&range, 1}, 0, {}), Errc::permission_denied));
    EXPECT_TRUE(fails_with(user->open_management(ManagementClass::device_management,
                                                 [](const IpAddress&, const Mad&) {}),
                           Errc::permission_denied));
    EXPECT_TRUE(domain->register_memory(client.memory, {}));
}

TEST_F(Objects, HandlesOfAnotherContextAreRefused) {
    const auto other = must(client.device->um_open_ca({}));
    const auto domain = must(other->create_protection_domain(nullptr));
    const auto channel = must(other->create_completion_channel(nullptr));
    EXPECT_TRUE(
        fails_with(domain->create_queue_pair(client.queue_pair_options()), Errc::invalid_handle));
    EXPECT_TRUE(fails_with(
        client.context->create_completion_queue({.capacity = 1, .channel = channel.get()}),
        Errc::invalid_handle));
}

TEST_F(Objects, ClosingAContextFreesAllAndLeavesHandlesThatRefuse) {
    EXPECT_EQ(client.device->usage(), (DeviceUsage{.contexts = 1,
                                                   .protection_domains = 1,
                                                   .completion_queues = 1,
                                                   .queue_pairs = 1,
                                                   .memory_regions = 1}));
    client.context.reset();
    EXPECT_EQ(client.device->usage(), DeviceUsage{});
    EXPECT_EQ(client.queue_pair->owner(), nullptr);
    EXPECT_TRUE(fails_with(client.queue_pair->post_send({}), Errc::invalid_handle));
    EXPECT_TRUE(fails_with(client.queue_pair->post_receive({}), Errc::invalid_handle));
    EXPECT_TRUE(fails_with(client.queue_pair->move_to_init({}), Errc::invalid_handle));
    EXPECT_TRUE(
        fails_with(client.domain->register_memory(client.memory, {}), Errc::invalid_handle));
    client.queue_pair->move_to_error();
    client.completions->arm(WakeOn::any);
    EXPECT_TRUE(client.has_no_completion());
}

TEST_F(Objects, HandlesCanBeDestroyedBeforeThoseBuiltOnThem) {
    client.post_receive(1, 8);
    client.domain.reset();
    client.completions.reset();
    client.queue_pair->move_to_error();
    settle();
    client.queue_pair.reset();
    client.region.reset();
    EXPECT_EQ(client.device->usage(), DeviceUsage{.contexts = 1});
}

TEST_F(Objects, SizesBeyondTheDevicesLimitsAreRefused) {
    const DeviceAttributes& limits = client.device->attributes();
    QueuePairOptions options = client.queue_pair_options();
    options.send_depth = limits.max_queue_depth + 1;
    EXPECT_FALSE(client.domain->create_queue_pair(options));
    EXPECT_FALSE(client.domain->create_queue_pair({.send_depth = 1, .receive_depth = 1}));
    EXPECT_FALSE(client.context->create_completion_queue({.capacity = 0}));
    EXPECT_FALSE(client.context->create_completion_queue({.capacity = limits.max_completions + 1}));
}

TEST_F(Objects, RemoteWritingNeedsLocalWriting) {
    EXPECT_TRUE(fails_with(client.domain->register_memory(client.memory, Access::remote_write),
                           Errc::invalid_argument));
}

TEST_F(Objects, ATransitionOutOfOrderChangesNothing) {
    EXPECT_TRUE(fails_with(client.queue_pair->move_to_ready_to_send({}), Errc::invalid_state));
    EXPECT_TRUE(fails_with(client.queue_pair->post_send({}), Errc::invalid_state));
    EXPECT_EQ(client.queue_pair->query().state, QpState::init);
    client.queue_pair->move_to_reset();
    EXPECT_TRUE(fails_with(client.queue_pair->post_receive({}), Errc::invalid_state));
    client.queue_pair->move_to_error();
    EXPECT_EQ(client.queue_pair->query().state, QpState::error);
}

TEST_F(Objects, ResetDiscardsWorkAndEmptiesTheQueue) {
    for (uint32_t id = 0; id < kQueueDepth; ++id) {
        client.post_receive(id, 8);
    }
    EXPECT_TRUE(fails_with(client.queue_pair->post_receive({}), Errc::exhausted));
    client.queue_pair->move_to_reset();
    EXPECT_TRUE(client.has_no_completion());
    must(client.queue_pair->move_to_init({}));
    client.post_receive(99, 8);
    client.queue_pair->move_to_error();
    EXPECT_EQ(client.next_completion().id, 99U);
}

TEST_F(Objects, DestroyingAQueuePairRemovesItsCompletions) {
    client.post_receive(1, 8);
    client.queue_pair->move_to_error();
    settle();
    client.renew_queue_pair(client.queue_pair_options());
    EXPECT_TRUE(client.has_no_completion());
}

TEST_F(Objects, OnlyMappedMemoryHasADmaAddress) {
    DmaAdapter& adapter = *must(client.context->dma_adapter());
    Buffer buffer(8192);
    const Bytes half = Bytes(buffer).first(4096);
    EXPECT_EQ(adapter.address_of(half), std::nullopt);
    DmaMapping mapping = must(adapter.map(half, DmaDirection::to_device));
    EXPECT_EQ(adapter.address_of(half.subspan(8)),
              DmaAddress{to_underlying(mapping.range().address) + 8});
    EXPECT_EQ(adapter.address_of(buffer), std::nullopt);
    EXPECT_EQ(must(server.context->dma_adapter())->address_of(half), std::nullopt);
    EXPECT_EQ(client.device->usage().dma_mappings, 1U);
    EXPECT_FALSE(server.domain->fast_register(mapping, {}));
    mapping.reset();
    EXPECT_EQ(adapter.address_of(half), std::nullopt);
    EXPECT_FALSE(client.domain->fast_register(mapping, {}));
}

TEST_F(Objects, VendorCallsCheckTheirHandles) {
    Buffer output(1024);
    const auto call = [&](VendorCommand command, std::vector<const Handle*> handles) {
        return client.context->ci_call({.command = command, .handles = handles, .output = output});
    };
    const std::string& version = client.device->attributes().firmware_version;
    EXPECT_EQ(must(call(VendorCommand::read_firmware_version, {})), version.size());
    EXPECT_TRUE(is_padded(output, std::as_bytes(std::span(version))));
    EXPECT_GT(must(call(VendorCommand::describe_queue_pair, {client.queue_pair.get()})), 0U);
    EXPECT_FALSE(call(VendorCommand::describe_queue_pair, {client.domain.get()}));
    EXPECT_FALSE(call(VendorCommand::read_firmware_version, {client.queue_pair.get()}));
    EXPECT_TRUE(fails_with(call(VendorCommand::describe_queue_pair, {server.queue_pair.get()}),
                           Errc::invalid_handle));
}

TEST_F(Objects, TheConfigurationSpaceNamesAVendor) {
    Buffer vendor(2);
    const auto length = client.context->ci_call(
        {.command = VendorCommand::read_configuration_space, .output = vendor});
    SKIP_IF_UNSUPPORTED(length);
    EXPECT_EQ(must(length), vendor.size());
    EXPECT_FALSE(is_padded(vendor, {}));
}

TEST_F(Objects, ManagementDatagramsReachTheAgentOfTheirClass) {
    constexpr ManagementClass kClass = ManagementClass::device_management;
    std::optional<IpAddress> sender;
    const auto receiver = server.context->open_management(
        kClass, [&](const IpAddress& from, const Mad& /*mad*/) { sender = from; });
    SKIP_IF_UNSUPPORTED(receiver);
    const auto agent =
        must(client.context->open_management(kClass, [](const IpAddress&, const Mad&) {}));
    agent->send(server.address(), {.header = {.management_class = kClass,
                                              .class_version = 1,
                                              .method = ManagementMethod::get}});
    await([&] { return sender.has_value(); });
    EXPECT_EQ(sender, client.address());
}

}  // namespace
}  // namespace twinpath::test
