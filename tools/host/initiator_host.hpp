#pragma once

#include "mpio/multipath.hpp"
#include "tools/host/control.hpp"
#include "tools/host/file_ledger.hpp"
#include "tools/host/hca_set.hpp"
#include "tools/host/specs.hpp"

namespace twinpath::host {

struct InitiatorOptions {
    HcaSetOptions hcas;
    std::vector<PathSpec> paths;
    mpio::Options multipath;
    // Without one, writes in doubt are forgotten when the process is killed.
    std::optional<std::string> state_directory;
    // False for a caller that never runs the loop, and so need not claim initiator port IDs.
    bool logs_in = true;
};

// The whole initiator of one process: HCAs, device tree, discovery and multipath.
class InitiatorHost : Pinned {
public:
    static Result<std::unique_ptr<InitiatorHost>> create(EventLoop& loop,
                                                         const InitiatorOptions& options);

    // Runs the loop until a path shows the disk, and briefly longer for the other paths. `name`
    // is a LUN or a WWID, and empty for the lowest LUN. Gives up early if every path is refused.
    Result<mpio::Disk*> wait_for_disk(const std::string& name, Duration timeout,
                                      const std::function<bool()>& is_cancelled);
    Result<mpio::Disk*> find_disk(const std::string& name) const;

    // Control requests, but for detach.
    void handle(const Words& words, const ControlServer::Reply& reply);

    Result<void> add_path(const PathSpec& path);
    // By path ID, or all paths of an HCA. An HCA goes with its last path.
    Result<void> remove_path(const std::string& name);
    srp::PortId initiator_id(const std::string& hca, const Endpoint& portal) const;

    Instant now() const { return loop_.now(); }
    const HcaSet& hcas() const { return hcas_; }
    const verbs::DeviceTree& tree() const { return tree_; }
    const initiator::Discovery& discovery() const { return discovery_; }
    mpio::Multipath& multipath() const { return *multipath_; }

private:
    struct PathProblem {
        std::string id;
        Error error;
        bool is_under_way = false;  // the target has been heard from, and has not refused
    };

    InitiatorHost(EventLoop& loop, const HcaSetOptions& options);

    std::vector<PathProblem> path_problems() const;
    void close_unused_hcas();
    Result<void> handle_path(std::span<const std::string> words);
    std::string path_named(const std::string& name) const;
    Result<std::vector<initiator::PortalStatus>> portals_named(const std::string& name) const;
    Result<void> change_path(const std::string& name, std::span<const std::string> settings);

    EventLoop& loop_;
    bool logs_in_ = true;
    std::map<std::string, std::vector<FileDescriptor>> identity_claims_;  // by path ID
    HcaSet hcas_;
    verbs::DeviceTree tree_;
    initiator::Discovery discovery_;
    std::unique_ptr<FileLedger> ledger_;
    std::unique_ptr<mpio::Multipath> multipath_;
    std::string chosen_wwid_;  // of the disk that was waited for
};

}  // namespace twinpath::host
