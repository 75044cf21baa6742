#pragma once

#include "tools/preload/verbs/context.hpp"

namespace twinpath::preload {

class ProtectionDomain final : public ibv_pd, public Object {
public:
    static ProtectionDomain& of(ibv_pd* pd) { return static_cast<ProtectionDomain&>(*pd); }
    // In a turn.
    static Result<ibv_pd*> create(Context& owner);

    verbs::ProtectionDomain& engine() const { return *engine_; }

private:
    ProtectionDomain(Context& owner, std::unique_ptr<verbs::ProtectionDomain> engine)
        : ibv_pd{.context = &owner.context}, Object(owner), engine_(std::move(engine)) {}

    std::unique_ptr<verbs::ProtectionDomain> engine_;
};

// Leaves out the flags that are no rights.
Flags<verbs::Access> rights_of(unsigned access_flags);

Result<verbs::WindowBinding> binding_of(const ibv_mw& window, uint32_t key,
                                        const ibv_mw_bind_info& info);

}  // namespace twinpath::preload
