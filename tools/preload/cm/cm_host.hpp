#pragma once

#include <set>

#include "tools/preload/cm/channel.hpp"
#include "tools/preload/verbs/memory.hpp"

namespace twinpath::preload {

// An HCA as RDMA-CM has opened it. Programs keep using its context after their last ID has gone,
// so it stays open.
struct CmDevice {
    Adapter& adapter() const { return context->adapter(); }

    Context* context = nullptr;
    ibv_pd* default_domain = nullptr;
    Object::Use domain_use;
};

// An ID's claim on a port.
struct PortClaim : ListHook {
    rdma_port_space space{};
    Endpoint local;
    bool is_shared = false;
};

// What the IDs of one process share. All of it is for the thread that has the turn.
class CmHost : Pinned {
public:
    static CmHost& of(Process& process);

    Result<const CmDevice*> device(size_t index);
    Result<const CmDevice*> device_with(const IpAddress& address);
    // The best that can be opened.
    Result<const CmDevice*> device_towards(const IpAddress& peer);
    // Those that no other process has. It fails if that leaves none.
    Result<std::vector<const CmDevice*>> devices(
        const std::function<bool(const IpAddress&)>& is_wanted);

    // Picks a free port if it names none.
    Result<void> claim(PortClaim& claim);
    Result<void> check_is_free(const PortClaim& claim) const;
    verbs::Psn pick_psn() { return verbs::Psn(static_cast<uint32_t>(random_.next())); }

    // For the program.
    void hold(std::shared_ptr<Channel> channel) { channels_.insert(std::move(channel)); }
    void retire(Channel& channel);

private:
    explicit CmHost(Process& process);

    Process& process_;
    std::vector<CmDevice> devices_;
    IntrusiveList<PortClaim> claims_;
    Random random_;
    std::set<std::shared_ptr<Channel>> channels_;
    std::shared_ptr<Channel> last_retired_;
};

}  // namespace twinpath::preload
