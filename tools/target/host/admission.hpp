#pragma once

#include <sys/types.h>

#include <set>

#include "tools/host/hca_set.hpp"
#include "tools/target/options.hpp"

namespace twinpath::target {

// Whom a target lets log in. By default, only its owner and root on its own host.
struct Admission {
    // IP, ID or "any", as for --allow.
    Result<void> allow(std::string_view entry);
    // NAME, UID or "any", as for --allow-user.
    Result<void> allow_user(std::string_view entry);

    void apply(const host::HcaSetOptions& hcas, TargetOptions& options) const;
    // Those on a LUN's list whom the target's own keeps out.
    std::vector<std::string> shut_out_of(const HostList& list) const;

    std::vector<IpAddress> addresses;
    std::vector<srp::PortId> initiators;
    std::set<uid_t> users;
    bool admits_any_host = false;
    bool admits_any_user = false;
};

}  // namespace twinpath::target
