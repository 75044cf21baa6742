#pragma once

#include "tools/host/admission.hpp"
#include "tools/host/control.hpp"
#include "tools/host/hca_set.hpp"
#include "tools/host/lun_roster.hpp"
#include "tools/target/target.hpp"

namespace twinpath::host {

struct TargetHostOptions {
    HcaSetOptions hcas;
    std::vector<IpAddress> addresses;
    uint16_t service_port = srp::kDefaultServicePort;
    std::vector<LunSpec> luns;  // numbered
    bool is_read_only = false;  // for the LUNs that are added later
    LunStateOptions state;
    Admission admission;
    // A GUID of 0 is replaced by one that follows from the first address and the port.
    target::TargetOptions target;
};

// The whole target of one process: HCAs, stores and the SRP target.
class TargetHost : Pinned {
public:
    static Result<std::unique_ptr<TargetHost>> create(EventLoop& loop,
                                                      const TargetHostOptions& options);

    Result<std::string> handle(const Words& words);

    // Stops serving, and runs the loop until all that was written is durable. Nothing may be asked
    // of it afterwards.
    Result<void> stop();

    const HcaSet& hcas() const { return hcas_; }
    const target::Target& target() const { return *target_; }

private:
    TargetHost(EventLoop& loop, const TargetHostOptions& options)
        : loop_(loop),
          is_read_only_(options.is_read_only),
          hcas_(loop, options.hcas),
          stores_(loop, options.state) {}

    Result<void> add_lun(uint32_t number, LunSpec lun);
    bool serves(uint32_t number) const;
    Result<void> handle_fault(std::span<const std::string> words);
    Result<void> handle_lun(std::span<const std::string> words);

    EventLoop& loop_;
    bool is_read_only_;
    HcaSet hcas_;
    LunStores stores_;
    std::optional<LunRoster> roster_;
    std::unique_ptr<target::Target> target_;
};

}  // namespace twinpath::host
