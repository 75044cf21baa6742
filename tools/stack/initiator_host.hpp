#pragma once

#include "mpio/multipath.hpp"
#include "tools/host/event_history.hpp"
#include "tools/host/sliced_replies.hpp"
#include "tools/stack/claimant.hpp"
#include "tools/stack/disk_finder.hpp"
#include "tools/stack/file_ledger.hpp"
#include "tools/stack/route_follower.hpp"
#include "tools/stack/surveys.hpp"

namespace twinpath::stack {

struct InitiatorOptions {
    host::HcaSetOptions hcas;
    // Of another host on the same loop, which is serving I/O: so this one waits for nothing.
    std::vector<host::HcaSet::Hca> borrowed_hcas;
    std::vector<PathSpec> paths;
    mpio::Options multipath;
    // Without one, writes in doubt are forgotten when the process is killed.
    std::optional<std::string> state_directory;
    mpio::DiskMemories* memories = nullptr;  // for a successor; they outlive the host
    // False for a caller that never runs the loop, and so need not claim initiator port IDs.
    bool logs_in = true;
};

// The whole initiator of one process: HCAs, device tree, discovery and multipath.
class InitiatorHost final : RouteFollower::Paths, Pinned {
public:
    static Result<std::unique_ptr<InitiatorHost>> create(EventLoop& loop,
                                                         const InitiatorOptions& options);

    DiskFinder& disks() { return *finder_; }
    // The same for the same paths, in whatever order they were given, and whichever of their
    // addresses and routes are there.
    mpio::ClaimKey claim_key(bool is_shared) const;

    // Control requests, but for detach.
    void handle(const host::Words& words, const host::ControlServer::Reply& reply);

    Result<void> add_path(const PathSpec& path);
    // By path ID, or all paths of an HCA. An HCA goes with its last path.
    Result<void> remove_path(const std::string& name);
    srp::PortId initiator_id(const std::string& hca, const Endpoint& portal) const;

    // In the order in which they were given, with those that wait for a route.
    std::vector<initiator::PortalStatus> portals() const;

    Instant now() const { return loop_.now(); }
    events::Sink& event_sink() { return events_; }
    const host::EventHistory& events() const { return events_; }
    const host::HcaSet& hcas() const { return hcas_; }
    const verbs::DeviceTree& tree() const { return tree_; }
    const initiator::Discovery& discovery() const { return discovery_; }
    mpio::Multipath& multipath() const { return *multipath_; }

private:
    InitiatorHost(EventLoop& loop, const host::HcaSetOptions& options);

    Result<std::vector<std::string>> start_hcas(std::span<const PathSpec> paths, host::Phase phase);
    Result<void> start_path(PathSpec path, const std::string& hca);
    Result<void> open_path(const PathSpec& path);
    Result<std::string> reopen(const PathSpec& path, const std::string& former_id) override;
    Result<void> close(const std::string& hca, const Endpoint& portal) override;
    bool has_logged_in(const std::string& id) const override;
    Claimant first_path() const;
    Claimant lasting_claimant(const Claimant& present) const;
    void close_unused_hcas();
    Result<void> handle_path(std::span<const std::string> words);
    std::string path_named(const std::string& name) const;
    Result<std::vector<initiator::PortalStatus>> portals_named(const std::string& name) const;
    Result<void> change_path(const std::string& name, std::span<const std::string> settings);

    EventLoop& loop_;
    bool logs_in_ = true;
    std::map<std::string, std::vector<FileDescriptor>> identity_claims_;  // by path ID
    host::EventHistory events_;
    host::HcaSet hcas_;
    verbs::DeviceTree tree_;
    initiator::Discovery discovery_;
    std::unique_ptr<FileLedger> ledger_;
    std::unique_ptr<mpio::Multipath> multipath_;
    std::optional<DiskFinder> finder_;
    RouteFollower routes_;
    std::optional<std::string> claimant_file_;  // if local addresses follow from routes
    std::optional<Claimant> given_claimant_;    // otherwise; paths that come and go leave it
    size_t paths_added_ = 0;
    host::SlicedReplies long_replies_;
    Surveys surveys_;
};

}  // namespace twinpath::stack
