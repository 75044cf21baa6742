#include "hca_emu/context.hpp"

#include <fmt/core.h>

#include "hca_emu/cm/handles.hpp"
#include "hca_emu/limits.hpp"

namespace twinpath::emu {
namespace {

using verbs::Access;
using verbs::MemoryRegion;

class ProtectionDomain final
    : public HandleResource<verbs::ProtectionDomain, verbs::HandleKind::protection_domain> {
public:
    ProtectionDomain(ResourceOwner& owner, verbs::ConsumerContext consumer_context)
        : HandleResource(owner, consumer_context), id_{++engine().domains_ever_created} {
        ++engine().protection_domains;
    }
    ~ProtectionDomain() override { release(); }

    Result<MemoryRegion> register_memory(Bytes memory, Flags<Access> access) override {
        return register_memory_at(memory, reinterpret_cast<uintptr_t>(memory.data()), access);
    }

    Result<MemoryRegion> register_memory_at(Bytes memory, uint64_t address,
                                            Flags<Access> access) override {
        TWINPATH_TRY(check_live());
        return engine().regions.add_virtual(id_, memory, address, access);
    }

    Result<void> register_again(MemoryRegion& region, Bytes memory, uint64_t address,
                                Flags<Access> access) override {
        TWINPATH_TRY(check_live());
        return engine().regions.change_virtual(region, id_, memory, address, access);
    }

    Result<MemoryRegion> allocate_window(verbs::WindowType type) override {
        TWINPATH_TRY(check_live());
        return engine().regions.add_window(id_, type);
    }

    Result<MemoryRegion> register_physical(std::span<const verbs::DmaRange> ranges,
                                           uint64_t address, Flags<Access> access) override {
        TWINPATH_TRY(check_live());
        TWINPATH_TRY(resource_owner().check_privileged("physical registration"));
        return engine().regions.add_physical(id_, ranges, address, access);
    }

    Result<MemoryRegion> fast_register(const verbs::DmaMapping& mapping,
                                       Flags<Access> access) override {
        TWINPATH_TRY(check_live());
        TWINPATH_TRY(resource_owner().check_privileged("fast registration"));
        return engine().regions.add_fast(id_, mapping, access);
    }

    Result<std::unique_ptr<verbs::QueuePair>> create_queue_pair(
        const verbs::QueuePairOptions& options) override {
        TWINPATH_TRY(check_live());
        return QueuePair::create(resource_owner(), *this, id_, options);
    }

    Result<std::unique_ptr<verbs::SharedReceiveQueue>> create_shared_receive_queue(
        const verbs::SharedReceiveQueueOptions& options) override {
        TWINPATH_TRY(check_live());
        TWINPATH_TRY(check_range("the depth of the SRQ", options.depth, 1, kMaxQueueDepth));
        TWINPATH_TRY(check_range("the number of segments", options.max_segments, 0, kMaxSegments));
        return std::make_unique<SharedReceiveQueue>(resource_owner(), *this, id_, options);
    }

private:
    void on_release() override {
        engine().regions.revoke_all(id_);
        --engine().protection_domains;
    }

    DomainId id_;
};

Result<size_t> read_configuration_space(verbs::Guid guid, uint32_t offset, Bytes output) {
    const ConfigurationSpace space = configuration_space(guid);
    TWINPATH_TRY(check_range("the offset in the configuration space", offset, 0, space.size() - 1));
    const size_t length = std::min(output.size(), space.size() - offset);
    return copy_bytes(ConstBytes(space).subspan(offset, length), output);
}

Result<void> check_takes_no_handle(const verbs::VendorCall& call) {
    if (!call.handles.empty()) {
        return Error{Errc::invalid_argument, "this vendor command takes no handle; pass none"};
    }
    return {};
}

class Context final : public verbs::Context {
public:
    Context(std::shared_ptr<verbs::Device> device, HcaParts& parts, Privilege privilege,
            const verbs::OpenOptions& options)
        : device_(std::move(device)),
          parts_(parts),
          privilege_(privilege),
          resources_(parts.engine, *this, options) {
        parts.contexts.push_back(resources_);
    }

    verbs::Device& device() const override { return *device_; }
    bool is_privileged() const override { return privilege_ == Privilege::privileged; }

    Result<verbs::DmaAdapter*> dma_adapter() override {
        TWINPATH_TRY(resources_.check_privileged("the DMA adapter"));
        return &parts_.engine.iommu;
    }

    Result<std::unique_ptr<verbs::ProtectionDomain>> create_protection_domain(
        verbs::ConsumerContext consumer_context) override {
        return std::make_unique<ProtectionDomain>(resources_, consumer_context);
    }

    Result<std::unique_ptr<verbs::CompletionChannel>> create_completion_channel(
        verbs::ConsumerContext consumer_context) override {
        return CompletionChannel::create(resources_, consumer_context);
    }

    Result<std::unique_ptr<verbs::CompletionQueue>> create_completion_queue(
        const verbs::CompletionQueueOptions& options) override {
        return CompletionQueue::create(resources_, options);
    }

    Result<std::unique_ptr<verbs::Connection>> connect(
        verbs::QueuePair& queue_pair, const verbs::ConnectOptions& options,
        verbs::ConnectionObserver& observer) override {
        return cm::connect(resources_, parts_.connections, queue_pair, options, observer);
    }

    Result<std::unique_ptr<verbs::Listener>> listen(
        uint16_t port, verbs::ConnectRequestHandler on_request) override {
        return cm::listen(resources_, parts_.connections, port, std::move(on_request));
    }

    Result<std::unique_ptr<verbs::ManagementAgent>> open_management(
        verbs::ManagementClass management_class, verbs::MadHandler on_mad) override {
        TWINPATH_TRY(resources_.check_privileged("QP1"));
        return std::make_unique<ManagementAgent>(resources_, parts_.management, management_class,
                                                 std::move(on_mad));
    }

private:
    Result<size_t> vendor_call(const verbs::VendorCall& call) override {
        switch (call.command) {
            case verbs::VendorCommand::read_configuration_space:
                TWINPATH_TRY(check_takes_no_handle(call));
                return read_configuration_space(parts_.engine.guid, call.offset, call.output);
            case verbs::VendorCommand::read_firmware_version:
                TWINPATH_TRY(check_takes_no_handle(call));
                return call.answer_with(kFirmwareVersion);
            case verbs::VendorCommand::describe_queue_pair:
                if (call.handles.size() != 1 ||
                    call.handles[0]->kind() != verbs::HandleKind::queue_pair) {
                    return Error{Errc::invalid_argument,
                                 "this vendor command takes one queue pair; pass just that"};
                }
                return call.answer_with(static_cast<const QueuePair*>(call.handles[0])->describe());
        }
        return Error{Errc::unsupported,
                     fmt::format("the HCA has no vendor command {}", to_underlying(call.command))};
    }

    std::shared_ptr<verbs::Device> device_;  // first, so that it outlives the resources
    HcaParts& parts_;
    Privilege privilege_;
    ResourceOwner resources_;
};

}  // namespace

std::unique_ptr<verbs::Context> open_context(std::shared_ptr<verbs::Device> device, HcaParts& parts,
                                             Privilege privilege,
                                             const verbs::OpenOptions& options) {
    return std::make_unique<Context>(std::move(device), parts, privilege, options);
}

}  // namespace twinpath::emu
