#include "transport/ibverbs/context.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "transport/ibverbs/cm_endpoint.hpp"
#include "transport/ibverbs/completion_queue.hpp"
#include "transport/ibverbs/connection.hpp"
#include "transport/ibverbs/listener.hpp"
#include "transport/ibverbs/protection_domain.hpp"
#include "transport/ibverbs/queue_pair.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::ibverbs {
namespace {

using verbs::EventKind;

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
    auto context = std::make_unique<Context>(std::move(device), privilege, options);
    TWINPATH_TRY(context->open_kernel());
    context->device_->add_follower(*context);
    return context;
}

Context::Context(std::shared_ptr<Device> device, Privilege privilege, verbs::OpenOptions options)
    : device_(std::move(device)),
      privilege_(privilege),
      options_(std::move(options)),
      tell_of_device_(device_->loop(), [this] { tell_of_device(); }) {
    ++device_->live_objects().contexts;
}

Context::~Context() {
    close_kernel();
    --device_->live_objects().contexts;
}

Result<void> Context::open_kernel() {
    const Result<const Attachment*> attachment = device_->attachment();
    TWINPATH_TRY(attachment);
    kernel_.reset(ibv_open_device(&(*attachment)->kernel_device()));
    if (!kernel_) {
        return system_error(errno, "cannot open the RDMA device " + device_->attributes().model,
                            "check the permissions in /dev/infiniband");
    }
    cm_channel_.reset(rdma_create_event_channel());
    if (!cm_channel_) {
        return system_error(errno, "cannot open the RDMA connection manager");
    }
    make_nonblocking(kernel_->async_fd);
    make_nonblocking(cm_channel_->fd);
    async_watcher_.emplace(device_->loop(), kernel_->async_fd, [this] { take_async_event(); });
    cm_watcher_.emplace(device_->loop(), cm_channel_->fd,
                        [this] { dispatch_cm_event(*cm_channel_); });
    TWINPATH_ASSIGN(removal_watch_, watch_for_removal(*this));
    has_device_ = true;
    return {};
}

void Context::close_kernel() {
    has_device_ = false;
    // The newest first, so that a connection goes before its queue pair.
    while (!resources_.empty()) {
        Resource& resource = take_front(resources_);
        resource.release();
        resource.leave_context();
    }
    device_->regions().revoke_all_of(*this);
    removal_watch_.reset();
    cm_watcher_.reset();
    async_watcher_.reset();
    cm_channel_.reset();
    kernel_.reset();
}

Result<void> Context::require_device() const {
    return has_device_ ? Result<void>() : device_has_gone(device_->address());
}

void Context::note_removal() {
    // Otherwise it is news of a device that another may have replaced by now.
    if (has_device_) {
        device_->note_removal();
    }
}

void Context::on_device_leaving() {
    if (!std::exchange(has_device_, false)) {
        return;
    }
    for (Resource& resource : resources_) {
        resource.on_device_leaving();
    }
    tell_of_device_.schedule();
}

void Context::on_device_gone() {
    if (options_.outlives_removal) {
        close_kernel();
    }
}

Result<void> Context::on_device_back() {
    if (options_.outlives_removal) {
        TWINPATH_TRY(open_kernel());
        tell_of_device_.schedule();
    }
    return {};
}

void Context::tell_of_device() {
    if (!options_.outlives_removal) {
        return report({.kind = EventKind::device_removed});
    }
    const bool is_up = has_device_ && device_->query_port().state == verbs::PortState::active;
    report({.kind = is_up ? EventKind::port_active : EventKind::port_down});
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
    TWINPATH_TRY(require_device());
    return allocate_domain(*this, consumer_context);
}

Result<std::unique_ptr<verbs::CompletionChannel>> Context::create_completion_channel(
    verbs::ConsumerContext consumer_context) {
    TWINPATH_TRY(require_device());
    return CompletionChannel::create(*this, consumer_context);
}

Result<std::unique_ptr<verbs::CompletionQueue>> Context::create_completion_queue(
    const verbs::CompletionQueueOptions& options) {
    TWINPATH_TRY(require_device());
    return CompletionQueue::create(*this, options);
}

Result<std::unique_ptr<verbs::Connection>> Context::connect(verbs::QueuePair& queue_pair,
                                                            const verbs::ConnectOptions& options,
                                                            verbs::ConnectionObserver& observer) {
    TWINPATH_TRY(require_device());
    return start_connecting(*this, queue_pair, options, observer);
}

Result<std::unique_ptr<verbs::Listener>> Context::listen(uint16_t port,
                                                         verbs::ConnectRequestHandler on_request) {
    TWINPATH_TRY(require_device());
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
            TWINPATH_TRY(require_device());
            return call.handles.empty() ? read_configuration_space(*kernel_->device, call)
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
            async_watcher_->stop();  // the device has gone, and the descriptor stays hung up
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
    if (options_.on_event) {
        event.ca_context = options_.consumer_context;
        const auto on_event = options_.on_event;
        on_event(event);
    }
}

// Brings the queue pairs in line with the event, and returns what the consumer is to hear of it.
std::optional<verbs::AsyncEvent> Context::apply(const ibv_async_event& event) {
    const auto about_port = [&](EventKind kind) {
        return event.element.port_num == device_->traits().port_number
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
            note_removal();
            return std::nullopt;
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
