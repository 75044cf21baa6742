#pragma once

#include "tools/daemon/export_spec.hpp"
#include "tools/stack/initiator_host.hpp"

namespace twinpath::daemon {

struct Options {
    // Those of the two kinds below that are wanted.
    std::vector<ExportSpec> all_exports() const;

    stack::InitiatorOptions initiator;
    Duration connect_timeout{};
    std::string control_path;
    std::optional<std::string> nbd_socket;
    ExportSpec chosen;  // names the default disk, whether or not it is wanted as an export
    std::vector<ExportSpec> listed;
    // It serves a workload that ends with this process, and needs every disk from the start.
    bool is_transient = false;
    bool waits_for_target = false;  // past the connect timeout
    // What was changed while a predecessor ran still holds if that had the same one.
    std::string command_line;
};

inline std::vector<ExportSpec> Options::all_exports() const {
    std::vector<ExportSpec> all = listed;
    if (chosen.is_wanted()) {
        all.insert(all.begin(), chosen);
    }
    return all;
}

}  // namespace twinpath::daemon
