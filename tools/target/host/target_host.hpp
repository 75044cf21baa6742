#pragma once

#include "tools/host/control.hpp"
#include "tools/host/event_history.hpp"
#include "tools/host/hca_set.hpp"
#include "tools/target/event_kinds.hpp"
#include "tools/target/host/admission.hpp"
#include "tools/target/host/lun_roster.hpp"
#include "tools/target/target.hpp"

namespace twinpath::target {

struct TargetHostOptions {
    host::HcaSetOptions hcas;
    std::vector<IpAddress> addresses;
    uint16_t service_port = srp::kDefaultServicePort;
    std::vector<LunSpec> luns;  // numbered
    bool is_read_only = false;  // for the LUNs that are added later
    LunStateOptions state;
    Admission admission;
    // A GUID of 0 is replaced by one that follows from the first address and the port.
    TargetOptions target;
};

// The whole target of one process: HCAs, stores and the SRP target.
class TargetHost : Pinned {
public:
    static Result<std::unique_ptr<TargetHost>> create(EventLoop& loop,
                                                      const TargetHostOptions& options);

    Result<std::string> handle(const host::Words& words);

    // Stops serving, and runs the loop until all that was written is durable. Nothing may be asked
    // of it afterwards.
    Result<void> stop();

    const host::EventHistory& events() const { return events_; }
    const host::HcaSet& hcas() const { return hcas_; }
    const Target& target() const { return *target_; }

private:
    TargetHost(EventLoop& loop, const TargetHostOptions& options)
        : loop_(loop),
          is_read_only_(options.is_read_only),
          admission_(options.admission),
          hcas_(loop, options.hcas),
          stores_(loop, events_, options.state) {}

    Result<void> add_lun(uint32_t number, LunSpec lun);
    bool serves(uint32_t number) const;
    Result<void> handle_fault(std::span<const std::string> words);
    Result<void> handle_lun(std::span<const std::string> words);

    EventLoop& loop_;
    bool is_read_only_;
    Admission admission_;
    host::EventHistory events_{kEventKinds};
    host::HcaSet hcas_;
    LunStores stores_;
    std::optional<LunRoster> roster_;
    std::unique_ptr<Target> target_;
};

// What `twinpath status --json` prints. Scripts rely on the fields: add, and never rename.
std::string status_json(const TargetHost& host);

}  // namespace twinpath::target
