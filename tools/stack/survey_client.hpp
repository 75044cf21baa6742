#pragma once

#include "tools/host/hca_set.hpp"
#include "tools/stack/specs.hpp"

// Asks the attach that has a path's local address, as Surveys describes. All of this blocks. Each
// gives nothing if no attach of this user has the address, or if it does not answer.
namespace twinpath::stack {

struct PathSurvey {
    pid_t process = 0;
    IpAddress local;
    std::string status;  // JSON, of this path alone
    std::optional<Error> problem;
    size_t disks = 0;
    // Of the connection, and of the route.
    std::optional<uint32_t> mtu;
    std::optional<uint32_t> expected_mtu;
};

std::optional<PathSurvey> ask_attach_to_survey(const PathSpec& path,
                                               const host::HcaSetOptions& hcas, Duration timeout);
std::optional<srp::PortId> ask_attach_for_id(const PathSpec& path, const host::HcaSetOptions& hcas);

// One status for the paths of several. HCAs are named in the order of `paths`, as they would be by
// one process that had them all.
std::string merge_statuses(std::span<const std::string> statuses, std::span<const PathSpec> paths,
                           const host::HcaSetOptions& hcas);

}  // namespace twinpath::stack
