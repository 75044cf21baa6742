#pragma once

#include <memory>

#include "tools/target/backing_store.hpp"
#include "tools/target/fault.hpp"
#include "tools/target/options.hpp"
#include "tools/target/status.hpp"
#include "transport/io/events.hpp"
#include "transport/io/scheduler.hpp"
#include "transport/verbs/device.hpp"

namespace twinpath::target {

// An SRP target that serves SCSI disks on any number of HCAs. All calls belong to the scheduler's
// thread. Destroying it disconnects its channels and abandons their commands.
class Target : Pinned {
public:
    static Result<std::unique_ptr<Target>> create(Scheduler& scheduler, events::Sink& events,
                                                  const TargetOptions& options);
    // Whether create() would accept these.
    static Result<void> check(const TargetOptions& options);
    virtual ~Target() = default;

    virtual srp::PortId port_id() const = 0;

    // Ports count from 0. Port N has the relative target port and the port group N + 1.
    virtual Result<void> add_port(std::shared_ptr<verbs::Device> device,
                                  uint16_t service_port = srp::kDefaultServicePort,
                                  std::optional<PortLimits> limits = std::nullopt) = 0;

    // These four work under load, and initiators are told of the change.
    virtual Result<void> add_lun(uint32_t number, std::shared_ptr<BackingStore> store,
                                 const LunOptions& options = {}) = 0;
    // The store is let go once the commands that had started on it have ended.
    virtual Result<void> remove_lun(uint32_t number) = 0;
    // Grows the store.
    virtual Result<void> resize_lun(uint32_t number, uint64_t size) = 0;
    // Takes up the size of each store that others have grown.
    virtual Result<void> rescan() = 0;

    // An implicit ALUA transition, for one LUN or for all. The port group reports that it is
    // transitioning for the given time first.
    virtual Result<void> set_access_state(std::optional<uint32_t> lun, uint32_t port,
                                          scsi::AccessState state, Duration transition = {}) = 0;

    // For logins from now on.
    virtual void set_cache_incarnation(uint64_t incarnation) = 0;

    virtual Result<void> inject_fault(const TargetFault& fault) = 0;
    // Ends every fault, as if its duration had passed.
    virtual void clear_faults() = 0;

    virtual TargetStatus status() const = 0;
    // The same in parts, since there may be thousands of LUNs. The second gives the first LUN with
    // at least this number.
    virtual TargetStatus status_without_luns() const = 0;
    virtual std::optional<LunStatus> status_of_lun_from(uint32_t number) const = 0;
};

}  // namespace twinpath::target
