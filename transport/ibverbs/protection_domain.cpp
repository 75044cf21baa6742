#include "transport/ibverbs/protection_domain.hpp"

#include <cerrno>

#include "transport/ibverbs/queue_pair.hpp"

namespace twinpath::ibverbs {
namespace {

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

}  // namespace

Result<std::unique_ptr<verbs::ProtectionDomain>> allocate_domain(
    Context& context, verbs::ConsumerContext consumer_context) {
    ibv_pd* domain = ibv_alloc_pd(context.kernel());
    if (domain == nullptr) {
        return system_error(errno, "cannot create a protection domain");
    }
    return std::make_unique<ProtectionDomain>(context, domain, consumer_context);
}

}  // namespace twinpath::ibverbs
