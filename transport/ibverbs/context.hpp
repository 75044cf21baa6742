#pragma once

#include <map>

#include "transport/ibverbs/device.hpp"
#include "transport/ibverbs/work_table.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::ibverbs {

class Context;
class QueuePair;

// A CQ as the kernel has it. Its queue pairs share it, and its cq_context points here.
struct KernelCq : ListHook {
    verbs::ConsumerContext consumer_context = nullptr;
    std::shared_ptr<ibv_comp_channel> channel;
    Owned<ibv_cq> queue;
};

// An object that its context frees when it closes, and that lives on as an empty shell.
class Resource : public ListHook {
public:
    virtual ~Resource() { leave_context(); }

    // Null once the context is closed.
    Context* context() const { return context_; }

protected:
    using Tally = size_t verbs::DeviceUsage::*;

    explicit Resource(Context& context, Tally tally = nullptr);

private:
    friend class Context;

    // Gives up everything that came from the kernel or refers to the context.
    virtual void release() = 0;
    // It must not call its consumer from here.
    virtual void on_device_leaving() {}
    void leave_context();

    Context* context_;
    Tally tally_;
};

Error closed_handle();

enum class Privilege { user, full };

// Each has an ibv_context of its own, so that the kernel keeps handles and events apart.
class Context final : public verbs::Context, private Device::Follower {
public:
    static Result<std::unique_ptr<verbs::Context>> open(std::shared_ptr<Device> device,
                                                        Privilege privilege,
                                                        const verbs::OpenOptions& options);
    Context(std::shared_ptr<Device> device, Privilege privilege, verbs::OpenOptions options);
    ~Context() override;

    Device& device() const override { return *device_; }
    bool is_privileged() const override { return privilege_ == Privilege::full; }
    Result<verbs::DmaAdapter*> dma_adapter() override;

    Result<std::unique_ptr<verbs::ProtectionDomain>> create_protection_domain(
        verbs::ConsumerContext consumer_context) override;
    Result<std::unique_ptr<verbs::CompletionChannel>> create_completion_channel(
        verbs::ConsumerContext consumer_context) override;
    Result<std::unique_ptr<verbs::CompletionQueue>> create_completion_queue(
        const verbs::CompletionQueueOptions& options) override;

    Result<std::unique_ptr<verbs::Connection>> connect(
        verbs::QueuePair& queue_pair, const verbs::ConnectOptions& options,
        verbs::ConnectionObserver& observer) override;
    Result<std::unique_ptr<verbs::Listener>> listen(
        uint16_t port, verbs::ConnectRequestHandler on_request) override;
    Result<std::unique_ptr<verbs::ManagementAgent>> open_management(
        verbs::ManagementClass management_class, verbs::MadHandler on_mad) override;

    ibv_context* kernel() const { return kernel_.get(); }
    rdma_event_channel* cm_channel() const { return cm_channel_.get(); }
    Result<void> require_privilege(std::string_view action) const;
    void note_removal();

    // `handle` as this provider's class, if this context made it.
    template <typename Ours>
    Result<Ours*> own(verbs::Handle* handle) const {
        if (handle == nullptr || handle->owner() != this) {
            return Error{Errc::invalid_handle, "a handle is missing, or is not of this context"};
        }
        return static_cast<Ours*>(handle);
    }

    WorkDirectory& work() { return work_; }
    std::map<verbs::QpNumber, QueuePair*>& queue_pairs() { return queue_pairs_; }
    QueuePair* find_queue_pair(verbs::QpNumber number) const;

    // No device knows of local_solicited. While such work is outstanding, CQs that ask for
    // solicited events are armed for all.
    void arm(KernelCq& queue, verbs::WakeOn condition);
    void prepare_to_post(Flags<verbs::WorkFlag> flags);

private:
    friend class Resource;

    Result<size_t> vendor_call(const verbs::VendorCall& call) override;
    Result<void> open_kernel();
    // Frees all that it made, too.
    void close_kernel();
    Result<void> require_device() const;

    void on_device_leaving() override;
    void on_device_gone() override;
    Result<void> on_device_back() override;
    void tell_of_device();

    // Tells the consumer, which may close this context.
    void report(verbs::AsyncEvent event);
    void take_async_event();
    std::optional<verbs::AsyncEvent> apply(const ibv_async_event& event);

    std::shared_ptr<Device> device_;
    Privilege privilege_;
    verbs::OpenOptions options_;
    bool has_device_ = false;
    Owned<ibv_context> kernel_;
    Owned<rdma_event_channel> cm_channel_;
    IntrusiveList<Resource> resources_;
    WorkDirectory work_;
    std::map<verbs::QpNumber, QueuePair*> queue_pairs_;
    IntrusiveList<KernelCq> armed_for_solicited_;
    std::unique_ptr<Resource> removal_watch_;
    std::optional<ReadableWatcher> async_watcher_;
    std::optional<ReadableWatcher> cm_watcher_;
    Deferred tell_of_device_;
};

}  // namespace twinpath::ibverbs
