#pragma once

#include "tools/lab/private_target.hpp"
#include "tools/lab/scenario.hpp"
#include "tools/lab/strike_watch.hpp"
#include "tools/stack/initiator_host.hpp"

namespace twinpath::lab {

// How much of the target is within reach. Both may be missing.
struct TargetAccess {
    std::optional<std::string> control_path;
    PrivateTarget* process = nullptr;
};

// Carries out faults, on one initiator's HCAs and on its target.
class Injector : Pinned {
public:
    using Done = std::function<void(const Result<void>&)>;

    // `paths` are those that the initiator was started with.
    Injector(EventLoop& loop, stack::InitiatorHost& host, std::vector<stack::PathSpec> paths,
             const TargetAccess& target, uint64_t seed);

    // Settles what "any" stands for, and refuses what cannot be done here.
    Result<Fault> prepare(Fault fault);
    // Takes a prepared fault. Calls back once, now or later.
    void inject(const Fault& fault, const Done& done);
    // Sends all that is held, in links and in the target, on its way.
    void release_everything(const std::function<void()>& done);
    // Null if the target is out of reach.
    StrikeWatch* strikes() { return strikes_ ? &*strikes_ : nullptr; }

private:
    struct RemovedHca {
        std::string name;
        std::vector<stack::PathSpec> paths;
    };

    const host::HcaSet::Hca* find_hca(std::string_view name) const;
    bool is_removed(std::string_view name) const { return removed_ && removed_->name == name; }
    void inject_into_hca(const Fault& fault, const Done& done);
    void inject_into_target(const Fault& fault, const Done& done);
    Result<void> remove_hca(const Fault& fault);
    void put_hca_back();

    stack::InitiatorHost& host_;
    std::vector<stack::PathSpec> given_paths_;
    PrivateTarget* target_process_;
    std::optional<TargetClient> target_client_;
    std::optional<StrikeWatch> strikes_;
    Random random_;
    std::optional<RemovedHca> removed_;
    Timer put_back_;
};

}  // namespace twinpath::lab
