#pragma once

#include "tools/preload/verbs/memory.hpp"

namespace twinpath::preload {

class SharedReceiveQueue final : public ibv_srq, public Object {
public:
    static SharedReceiveQueue& of(ibv_srq* srq) { return static_cast<SharedReceiveQueue&>(*srq); }
    // In a turn, as are the rest.
    static Result<ibv_srq*> create(ProtectionDomain& domain, const ibv_srq_init_attr& wanted);

    verbs::SharedReceiveQueue& engine() const { return *engine_; }
    const ibv_srq_attr& attributes() const { return attributes_; }
    Result<void> modify(const ibv_srq_attr& wanted, int mask);

private:
    SharedReceiveQueue(ProtectionDomain& domain, const ibv_srq_init_attr& wanted);

    void on_async_event(ibv_async_event& event) override;

    Use domain_use_;
    ibv_srq_attr attributes_;
    std::unique_ptr<verbs::SharedReceiveQueue> engine_;
};

}  // namespace twinpath::preload
