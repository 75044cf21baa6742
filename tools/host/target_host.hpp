#pragma once

#include "tools/host/control.hpp"
#include "tools/host/hca_set.hpp"
#include "tools/host/specs.hpp"
#include "tools/target/target.hpp"

namespace twinpath::host {

struct TargetHostOptions {
    HcaSetOptions hcas;
    std::vector<IpAddress> addresses;
    uint16_t service_port = srp::kDefaultServicePort;
    std::vector<LunSpec> luns;
    // A GUID of 0 is replaced by one that follows from the first address and the port.
    target::TargetOptions target;
};

// The whole target of one process: HCAs, stores and the SRP target.
class TargetHost : Pinned {
public:
    static Result<std::unique_ptr<TargetHost>> create(EventLoop& loop,
                                                      const TargetHostOptions& options);

    Result<std::string> handle(const Words& words);

    const HcaSet& hcas() const { return hcas_; }
    const target::Target& target() const { return *target_; }

private:
    TargetHost(EventLoop& loop, const HcaSetOptions& options) : loop_(loop), hcas_(loop, options) {}

    Result<void> add_lun(uint32_t number, const LunSpec& lun);
    Result<void> handle_fault(std::span<const std::string> words);
    Result<void> handle_lun(std::span<const std::string> words);

    EventLoop& loop_;
    HcaSet hcas_;
    std::unique_ptr<target::Target> target_;
};

}  // namespace twinpath::host
