#pragma once

#include "initiator/discovery/discovery.hpp"
#include "mpio/disk/disk.hpp"
#include "mpio/fence/ledger.hpp"
#include "mpio/health/health.hpp"

namespace twinpath::mpio {

// The top of the stack. It makes a path for each way to each controller in the device tree, and
// groups what the paths find into disks. A disk stays for as long as this object.
//
// A request's completion may call anything but the destructor.
class Multipath final : initiator::PathObserver, Pinned {
public:
    // The ledger may be null. Then doubt does not survive a crash. Without `memories` a
    // successor knows nothing of unflushed writes.
    static Result<std::unique_ptr<Multipath>> create(Scheduler& scheduler, events::Sink& events,
                                                     verbs::DeviceTree& tree,
                                                     initiator::Discovery& discovery,
                                                     const Options& options, Ledger* ledger,
                                                     DiskMemories* memories = nullptr);
    ~Multipath() { shut_down(); }

    const std::vector<std::unique_ptr<Disk>>& disks() const { return disks_; }
    const MonitoredPaths& paths() const { return paths_; }
    const Options& options() const { return options_; }
    const HealthMonitor& health() const { return health_; }
    // The handler must not change paths or HCAs.
    void on_disk_added(std::function<void(Disk&)> handler) { on_disk_added_ = std::move(handler); }

    // Ends Options::defers_disks.
    void form_disks();

    // For a disk that need not exist yet. Its first write then waits for no ledger.
    void expect_writes(const std::string& wwid);

    void set_policy(Policy policy);
    // The path need not exist yet. An initiator ID applies to paths made afterwards.
    void set_path_settings(const std::string& id, const PathSettings& settings);
    Result<void> disable_path(std::string_view id);
    // Also ends a hold-out.
    Result<void> reinstate_path(std::string_view id);
    void rescan();

    // Disconnects, and fails all requests, present and future.
    void shut_down();

private:
    Multipath(Scheduler& scheduler, events::Sink& events, initiator::Discovery& discovery,
              const Options& options, Ledger* ledger, PageBuffer zeros);

    void on_pnp(const verbs::PnpEvent& event);
    void add_path(const verbs::PnpEvent& event, uint32_t channel_index);
    void remove_path(const verbs::PnpEvent& event);
    Result<std::vector<MonitoredPath*>> paths_named(std::string_view id) const;
    MonitoredPath& monitored(const initiator::Path& path) const;
    Disk* find_disk(const std::string& wwid) const;
    bool has_disk_for(const scsi::LunInfo& lun) const;
    void add_disks_of(const initiator::Path& path);
    void introduce(Disk& disk);
    std::vector<MonitoredPath*> active_paths_in_order() const;
    void ask_for_missing_capacities();
    void enter_expected_writes();
    LedgerKeeper::Logins doubted_logins() const;
    void review_fences();
    void forget_old_connections();

    void on_logged_in(initiator::Path& path) override;
    Result<void> on_scanned(initiator::Path& path) override;
    void on_down(initiator::Path& path) override;
    void on_login_rejected(initiator::Path& path, srp::LoginRejectReason reason) override;
    void on_unit_attention(initiator::Path& path, srp::Lun lun, scsi::SenseCode code) override;
    void on_deferred_error(initiator::Path& path, srp::Lun lun) override;
    void on_room(initiator::Path& path) override;
    void on_expecting_answers(initiator::Path& path) override;

    Scheduler& scheduler_;
    events::Sink& events_;
    initiator::Discovery& discovery_;
    Options options_;
    PageBuffer zeros_;
    LedgerKeeper ledger_;
    DiskMemories* memories_ = nullptr;
    MonitoredPaths paths_;
    HealthMonitor health_;
    Relogins relogins_;
    Drains drains_;
    std::vector<std::unique_ptr<Disk>> disks_;
    size_t next_disk_served_ = 0;
    // So that each limit is told of once.
    std::set<verbs::Guid> crowded_targets_;
    bool has_left_out_disks_ = false;
    Timer capacity_poll_;
    Deferred enter_expected_{scheduler_, [this] { enter_expected_writes(); }};
    std::function<void(Disk&)> on_disk_added_;
    std::unique_ptr<verbs::PnpSubscription> subscription_;  // null once shut down
};

}  // namespace twinpath::mpio
