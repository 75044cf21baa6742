#pragma once

#include <memory>

#include "transport/verbs/connection.hpp"
#include "transport/verbs/dma.hpp"
#include "transport/verbs/management.hpp"

namespace twinpath::verbs {

class Device;

// Keys work only on queue pairs of the domain that registered them.
class ProtectionDomain : public Handle {
public:
    // Work requests name this memory by its virtual address.
    virtual Result<MemoryRegion> register_memory(Bytes memory, Flags<Access> access) = 0;
    // Work requests name its first byte by `address`. Only on the emulated HCA, as are the next
    // two.
    virtual Result<MemoryRegion> register_memory_at(Bytes memory, uint64_t address,
                                                    Flags<Access> access);
    // Makes registered memory into this instead, in this domain, and keeps its keys.
    virtual Result<void> register_again(MemoryRegion& region, Bytes memory, uint64_t address,
                                        Flags<Access> access);
    // A region with only a remote key, which reaches nothing until Opcode::bind_window.
    virtual Result<MemoryRegion> allocate_window(WindowType type);

    // Privileged. Joins DMA ranges into one region that starts at `address`. They are checked
    // when the HCA touches them, as on hardware: one that is not mapped then is a DMA fault.
    virtual Result<MemoryRegion> register_physical(std::span<const DmaRange> ranges,
                                                   uint64_t address, Flags<Access> access) = 0;

    // Privileged. A fresh key for one I/O, which a work request may also invalidate. Refuses a
    // mapping of another HCA. Reset the region before the mapping.
    virtual Result<MemoryRegion> fast_register(const DmaMapping& mapping, Flags<Access> access) = 0;

    virtual Result<std::unique_ptr<QueuePair>> create_queue_pair(
        const QueuePairOptions& options) = 0;
    virtual Result<std::unique_ptr<SharedReceiveQueue>> create_shared_receive_queue(
        const SharedReceiveQueueOptions& options) = 0;

protected:
    using Handle::Handle;
};

enum class EventKind {
    port_active,
    port_down,
    device_removed,
    dma_fault,
    qp_access_error,
    qp_request_error,
    qp_fatal,
    cq_overrun,
    srq_limit_reached,
    qp_last_receive,  // it has failed, and will take nothing more from its SRQ
};

// Port and device events go to every context, and the others to the one they concern.
struct AsyncEvent {
    EventKind kind{};
    ConsumerContext ca_context = nullptr;
    ConsumerContext object_context = nullptr;  // of the QP, CQ or SRQ
};

struct OpenOptions {
    std::function<void(const AsyncEvent&)> on_event;
    ConsumerContext consumer_context = nullptr;
    // Instead of device_removed it gets port_down, its connections end, and soon all that it made
    // is freed. If the device returns it gets port_active, and can make objects again.
    bool outlives_removal = false;
};

enum class VendorCommand : uint32_t {
    read_configuration_space = 1,  // PCI layout, from `offset`; takes no handle
    read_firmware_version = 2,     // text; takes no handle
    describe_queue_pair = 3,       // text; takes one queue pair
};

struct VendorCall {
    // For a provider. Returns how many bytes of output it wrote.
    Result<size_t> answer_with(std::string_view text) const;

    VendorCommand command = VendorCommand::read_configuration_space;
    std::span<const Handle* const> handles;
    uint32_t offset = 0;
    Bytes output;
};

// One consumer's view of an HCA. Destroying it closes it, and frees all that it made.
//
// Callbacks come from the scheduler, never from inside a verbs call, and may destroy any verbs
// object. All calls belong to the scheduler's thread.
class Context : Pinned {
public:
    virtual ~Context() = default;

    virtual Device& device() const = 0;
    virtual bool is_privileged() const = 0;

    // Privileged.
    virtual Result<DmaAdapter*> dma_adapter() = 0;

    virtual Result<std::unique_ptr<ProtectionDomain>> create_protection_domain(
        ConsumerContext consumer_context) = 0;
    virtual Result<std::unique_ptr<CompletionChannel>> create_completion_channel(
        ConsumerContext consumer_context) = 0;
    virtual Result<std::unique_ptr<CompletionQueue>> create_completion_queue(
        const CompletionQueueOptions& options) = 0;

    // The queue pair must be in the init state, so that receives can be posted first.
    virtual Result<std::unique_ptr<Connection>> connect(QueuePair& queue_pair,
                                                        const ConnectOptions& options,
                                                        ConnectionObserver& observer) = 0;
    virtual Result<std::unique_ptr<Listener>> listen(uint16_t port,
                                                     ConnectRequestHandler on_request) = 0;

    // Privileged, and Errc::unsupported where the provider has no access to QP1.
    virtual Result<std::unique_ptr<ManagementAgent>> open_management(
        ManagementClass management_class, MadHandler on_mad) = 0;

    // Refuses handles of other contexts. Returns how many bytes of output it wrote.
    Result<size_t> ci_call(const VendorCall& call);

private:
    // The provider checks the number and kinds of the handles.
    virtual Result<size_t> vendor_call(const VendorCall& call) = 0;
};

}  // namespace twinpath::verbs
