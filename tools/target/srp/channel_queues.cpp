#include "tools/target/srp/channel_queues.hpp"

#include "transport/io/log.hpp"

namespace twinpath::target {
namespace {

constexpr size_t kCacheLine = 64;

size_t receive_stride(const ChannelQueues::Sizes& sizes) {
    return (sizes.receive_size + kCacheLine - 1) / kCacheLine * kCacheLine;
}

}  // namespace

Result<void> ChannelQueues::open(const Port& port, const Sizes& sizes,
                                 std::function<void()> on_completion) {
    port_ = &port;
    sizes_ = sizes;
    const size_t tables_size = 2 * kMaxDescriptorTableSize;
    const size_t messages_size = sizes.messages * kMaxTargetIu;
    const size_t receives_size = sizes.receives * receive_stride(sizes);
    TWINPATH_ASSIGN(memory_, PageBuffer::allocate(tables_size + messages_size + receives_size));
    TWINPATH_ASSIGN(region_,
                    port.domain().register_memory(memory_.bytes(), verbs::Access::local_write));
    const RegisteredBytes all{memory_.bytes(), region_.local(0, memory_.bytes().size())};
    tables_ = all.part(0, tables_size);
    messages_ = all.part(tables_size, messages_size);
    receives_ = all.part(tables_size + messages_size, receives_size);

    // Most messages follow one RDMA WRITE.
    const uint32_t send_depth = std::min(2 * sizes.messages, port.attributes().max_queue_depth);
    TWINPATH_ASSIGN(
        completions_,
        port.context().create_completion_queue(
            {.capacity = send_depth + sizes.receives,
             .on_wake = [wake = std::move(on_completion)](verbs::ConsumerContext) { wake(); }}));
    completions_->arm(verbs::WakeOn::any);
    TWINPATH_ASSIGN(queue_pair_,
                    port.domain().create_queue_pair({.send_completions = completions_.get(),
                                                     .receive_completions = completions_.get(),
                                                     .send_depth = send_depth,
                                                     .receive_depth = sizes.receives}));
    sends_.attach(*queue_pair_, send_depth);

    // No memory has remote rights. The queue pair has, for the initiator's zero-length probes.
    TWINPATH_TRY(queue_pair_->move_to_init(
        {.remote_access = {verbs::Access::remote_read, verbs::Access::remote_write}}));
    for (uint32_t index = 0; index < sizes.receives; ++index) {
        TWINPATH_TRY(post_receive(index));
    }
    return {};
}

Result<void> ChannelQueues::accept(verbs::ConnectRequest& request, ConstBytes private_data,
                                   const std::shared_ptr<const void>& anchor,
                                   verbs::ConnectionObserver& observer) {
    // The provider lowers the depths to what the peer offers. Retries never run out, since an
    // initiator that is merely stalled must keep its channel.
    verbs::ConnectionOptions options{
        .private_data = private_data, .retry_count = verbs::kRetryForever, .anchor = anchor};
    const verbs::DeviceAttributes& device = port_->attributes();
    options.initiator_depth = std::min(options.initiator_depth, device.max_initiator_depth);
    options.responder_resources =
        std::min(options.responder_resources, device.max_responder_resources);
    TWINPATH_ASSIGN(connection_, request.accept(*queue_pair_, options, observer));
    return {};
}

void ChannelQueues::close() {
    connection_.reset();
    queue_pair_.reset();
    region_.reset();
}

Result<void> ChannelQueues::post_receive(uint32_t index) {
    const verbs::LocalSegment segment = receive_space(index).segment;
    return queue_pair_->post_receive(
        {.id = index, .flags = kReceiveFlag, .segments = {&segment, 1}});
}

void ChannelQueues::repost_receive(uint32_t index) {
    // Only a queue pair that has failed refuses, and that closes the channel anyway.
    if (const Result<void> posted = post_receive(index); !posted) {
        log::debug("cannot post a receive: {}", posted.error().message);
    }
}

RegisteredBytes ChannelQueues::receive_space(uint32_t index) const {
    return receives_.part(index * receive_stride(sizes_), sizes_.receive_size);
}

RegisteredBytes ChannelQueues::message_space(uint32_t index) const {
    return messages_.part(index * kMaxTargetIu, kMaxTargetIu);
}

RegisteredBytes ChannelQueues::table_space(srp::DataDirection direction) const {
    const size_t offset = direction == srp::DataDirection::to_target ? 0 : kMaxDescriptorTableSize;
    return tables_.part(offset, kMaxDescriptorTableSize);
}

}  // namespace twinpath::target
