#include "transport/ibverbs/context.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "transport/ibverbs/cm_endpoint.hpp"
#include "transport/ibverbs/completion_queue.hpp"
#include "transport/ibverbs/connection.hpp"
#include "transport/ibverbs/queue_pair.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::ibverbs {
namespace {

using verbs::EventKind;
using verbs::MemoryRegion;

class ProtectionDomain final : public verbs::ProtectionDomain, public Resource {
public:
    ProtectionDomain(Context& context, ibv_pd* domain, verbs::ConsumerContext consumer_context)
        : verbs::ProtectionDomain(verbs::HandleKind::protection_domain, consumer_context),
          Resource(context, &verbs::DeviceUsage::protection_domains),
          domain_(domain, ibv_dealloc_pd) {}

    const verbs::Context* owner() const override { return context(); }

    Result<MemoryRegion> register_memory(Bytes memory, Flags<verbs::Access> access) override {
        if (!domain_) {
            return closed_handle();
        }
        return context()->device().regions().add(*context(), domain_, memory, access);
    }

    Result<MemoryRegion> register_physical(std::span<const verbs::DmaRange> /*ranges*/,
                                           uint64_t /*address*/,
                                           Flags<verbs::Access> /*access*/) override {
        if (!domain_) {
            return closed_handle();
        }
        TWINPATH_TRY(context()->require_privilege("physical registration"));
        return Error{Errc::unsupported,
                     "a kernel device offers no physical registration; use register_memory()"};
    }

    Result<MemoryRegion> fast_register(const verbs::DmaMapping& mapping,
                                       Flags<verbs::Access> access) override {
        if (!domain_) {
            return closed_handle();
        }
        TWINPATH_TRY(context()->require_privilege("fast registration"));
        if (mapping.adapter() != &context()->device().dma_adapter()) {
            return Error{Errc::invalid_handle, "the buffer is not mapped on this HCA"};
        }
        const verbs::DmaRange range = mapping.range();
        return register_memory({std::bit_cast<std::byte*>(range.address), range.length}, access);
    }

    Result<std::unique_ptr<verbs::QueuePair>> create_queue_pair(
        const verbs::QueuePairOptions& options) override {
        if (!domain_) {
            return closed_handle();
        }
        return QueuePair::create(*context(), domain_, options);
    }

    Result<std::unique_ptr<verbs::SharedReceiveQueue>> create_shared_receive_queue(
        const verbs::SharedReceiveQueueOptions& options) override {
        if (!domain_) {
            return closed_handle();
        }
        return SharedReceiveQueue::create(*context(), domain_, options);
    }

private:
    void release() override { domain_.reset(); }

    std::shared_ptr<ibv_pd> domain_;
};

Result<size_t> read_configuration_space(const ibv_device& device, const verbs::VendorCall& call) {
    const std::string path = fmt::format("{}/device/config", device.ibdev_path);
    const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) {
        return Error{Errc::unsupported, "the device has no PCI configuration space"};
    }
    const ssize_t length = pread(file.get(), call.output.data(), call.output.size(), call.offset);
    if (length < 0) {
        return system_error(errno, "cannot read " + path);
    }
    return static_cast<size_t>(length);
}

}  // namespace

Resource::Resource(Context& context, Tally tally) : context_(&context), tally_(tally) {
    context.resources_.push_front(*this);
    if (tally_ != nullptr) {
        ++(context.device().live_objects().*tally_);
    }
}

void Resource::leave_context() {
    if (context_ != nullptr && tally_ != nullptr) {
        --(context_->device().live_objects().*tally_);
    }
    context_ = nullptr;
}

Error closed_handle() {
    return {Errc::invalid_handle, "the handle's context is closed"};
}

Result<std::unique_ptr<verbs::Context>> Context::open(std::shared_ptr<Device> device,
                                                      Privilege privilege,
                                                      const verbs::OpenOptions& options) {
    ibv_context* opened = ibv_open_device(&device->kernel_device());
    if (opened == nullptr) {
        return system_error(errno, "cannot open the RDMA device " + device->attributes().model,
                            "check the permissions in /dev/infiniband");
    }
    std::shared_ptr<ibv_context> kernel(opened, ibv_close_device);
    Owned<rdma_event_channel> cm_channel(rdma_create_event_channel());
    if (!cm_channel) {
        return system_error(errno, "cannot open the RDMA connection manager");
    }
    make_nonblocking(kernel->async_fd);
    make_nonblocking(cm_channel->fd);
    auto context = std::make_unique<Context>(std::move(device), privilege, options,
                                             std::move(kernel), std::move(cm_channel));
    TWINPATH_ASSIGN(context->removal_watch_, watch_for_removal(*context));
    return context;
}

Context::Context(std::shared_ptr<Device> device, Privilege privilege, verbs::OpenOptions options,
                 std::shared_ptr<ibv_context> kernel, Owned<rdma_event_channel> cm_channel)
    : device_(std::move(device)),
      privilege_(privilege),
      options_(std::move(options)),
      kernel_(std::move(kernel)),
      cm_channel_(std::move(cm_channel)),
      async_watcher_(device_->loop(), kernel_->async_fd, [this] { take_async_event(); }),
      cm_watcher_(device_->loop(), cm_channel_->fd, [this] { dispatch_cm_event(*cm_channel_); }) {
    ++device_->live_objects().contexts;
}

Context::~Context() {
    // The newest first, so that a connection goes before its queue pair.
    while (!resources_.empty()) {
        Resource& resource = take_front(resources_);
        resource.release();
        resource.leave_context();
    }
    device_->regions().revoke_all_of(*this);
    --device_->live_objects().contexts;
}

Result<void> Context::require_privilege(std::string_view action) const {
    if (!is_privileged()) {
        return Error{Errc::permission_denied,
                     fmt::format("{} is not for a user context; use open_ca()", action)};
    }
    return {};
}

Result<verbs::DmaAdapter*> Context::dma_adapter() {
    TWINPATH_TRY(require_privilege("the DMA adapter"));
    return &device_->dma_adapter();
}

Result<std::unique_ptr<verbs::ProtectionDomain>> Context::create_protection_domain(
    verbs::ConsumerContext consumer_context) {
    ibv_pd* domain = ibv_alloc_pd(kernel());
    if (domain == nullptr) {
        return system_error(errno, "cannot create a protection domain");
    }
    return std::make_unique<ProtectionDomain>(*this, domain, consumer_context);
}

Result<std::unique_ptr<verbs::CompletionChannel>> Context::create_completion_channel(
    verbs::ConsumerContext consumer_context) {
    return CompletionChannel::create(*this, consumer_context);
}

Result<std::unique_ptr<verbs::CompletionQueue>> Context::create_completion_queue(
    const verbs::CompletionQueueOptions& options) {
    return CompletionQueue::create(*this, options);
}

Result<std::unique_ptr<verbs::Connection>> Context::connect(verbs::QueuePair& queue_pair,
                                                            const verbs::ConnectOptions& options,
                                                            verbs::ConnectionObserver& observer) {
    return start_connecting(*this, queue_pair, options, observer);
}

Result<std::unique_ptr<verbs::Listener>> Context::listen(uint16_t port,
                                                         verbs::ConnectRequestHandler on_request) {
    return start_listening(*this, port, std::move(on_request));
}

Result<std::unique_ptr<verbs::ManagementAgent>> Context::open_management(
    verbs::ManagementClass /*management_class*/, verbs::MadHandler /*on_mad*/) {
    TWINPATH_TRY(require_privilege("QP1"));
    return Error{Errc::unsupported,
                 "the kernel keeps QP1 of its devices, so targets cannot be discovered; give the "
                 "target's IDs instead"};
}

QueuePair* Context::find_queue_pair(verbs::QpNumber number) const {
    const auto found = queue_pairs_.find(number);
    return found == queue_pairs_.end() ? nullptr : found->second;
}

void Context::arm(KernelCq& queue, verbs::WakeOn condition) {
    const bool solicited_only =
        condition == verbs::WakeOn::solicited && !work_.has_local_solicited_work();
    queue.unlink();
    if (solicited_only) {
        armed_for_solicited_.push_back(queue);
    }
    ibv_req_notify_cq(queue.queue.get(), solicited_only ? 1 : 0);
}

void Context::prepare_to_post(Flags<verbs::WorkFlag> flags) {
    if (flags.has(verbs::WorkFlag::local_solicited)) {
        while (!armed_for_solicited_.empty()) {
            arm(armed_for_solicited_.front(), verbs::WakeOn::any);
        }
    }
}

Result<size_t> Context::vendor_call(const verbs::VendorCall& call) {
    const Error wrong_handles{Errc::invalid_argument,
                              "the vendor command does not take these handles"};
    switch (call.command) {
        case verbs::VendorCommand::read_configuration_space:
            return call.handles.empty() ? read_configuration_space(device_->kernel_device(), call)
                                        : wrong_handles;
        case verbs::VendorCommand::read_firmware_version:
            return call.handles.empty() ? call.answer_with(device_->attributes().firmware_version)
                                        : wrong_handles;
        case verbs::VendorCommand::describe_queue_pair: {
            if (call.handles.size() != 1 ||
                call.handles[0]->kind() != verbs::HandleKind::queue_pair) {
                return wrong_handles;
            }
            const auto& queue_pair = static_cast<const QueuePair&>(*call.handles[0]);
            const verbs::QueuePairStatus status = queue_pair.query();
            return call.answer_with(fmt::format("QP {}: {}, MTU {}",
                                                to_underlying(queue_pair.number()),
                                                describe(status.state), to_underlying(status.mtu)));
        }
    }
    return Error{Errc::unsupported, "the device does not know that vendor command"};
}

void Context::take_async_event() {
    ibv_async_event raw{};
    if (ibv_get_async_event(kernel(), &raw) != 0) {
        if (errno != EAGAIN) {
            async_watcher_.stop();  // the device has gone, and the descriptor stays hung up
        }
        return;
    }
    const std::optional<verbs::AsyncEvent> event = apply(raw);
    ibv_ack_async_event(&raw);
    if (event) {
        report(*event);
    }
}

void Context::report(verbs::AsyncEvent event) {
    const bool is_repeated =
        event.kind == EventKind::device_removed && std::exchange(removed_, true);
    if (options_.on_event && !is_repeated) {
        event.ca_context = options_.consumer_context;
        const auto on_event = options_.on_event;
        on_event(event);
    }
}

// Brings the queue pairs in line with the event, and returns what the consumer is to hear of it.
std::optional<verbs::AsyncEvent> Context::apply(const ibv_async_event& event) {
    const auto about_port = [&](EventKind kind) {
        return event.element.port_num == device_->port_number()
                   ? std::optional(verbs::AsyncEvent{.kind = kind})
                   : std::nullopt;
    };
    const auto about_queue_pair = [&](EventKind kind) {
        if (QueuePair* failed = find_queue_pair(verbs::QpNumber{event.element.qp->qp_num})) {
            failed->move_to_error();
        }
        return verbs::AsyncEvent{.kind = kind, .object_context = event.element.qp->qp_context};
    };
    switch (event.event_type) {
        case IBV_EVENT_PORT_ACTIVE:
            return about_port(EventKind::port_active);
        case IBV_EVENT_PORT_ERR:
            return about_port(EventKind::port_down);
        case IBV_EVENT_DEVICE_FATAL:
            return verbs::AsyncEvent{.kind = EventKind::device_removed};
        case IBV_EVENT_QP_ACCESS_ERR:
            return about_queue_pair(EventKind::qp_access_error);
        case IBV_EVENT_QP_REQ_ERR:
            return about_queue_pair(EventKind::qp_request_error);
        case IBV_EVENT_QP_FATAL:
            return about_queue_pair(EventKind::qp_fatal);
        case IBV_EVENT_SRQ_LIMIT_REACHED:
            return verbs::AsyncEvent{.kind = EventKind::srq_limit_reached,
                                     .object_context = event.element.srq->srq_context};
        case IBV_EVENT_CQ_ERR: {
            const auto& queue = *static_cast<const KernelCq*>(event.element.cq->cq_context);
            for (const auto& [number, queue_pair] : queue_pairs_) {
                if (queue_pair->completes_on(queue)) {
                    queue_pair->move_to_error();
                }
            }
            return verbs::AsyncEvent{.kind = EventKind::cq_overrun,
                                     .object_context = queue.consumer_context};
        }
        default:
            return std::nullopt;
    }
}

}  // namespace twinpath::ibverbs
