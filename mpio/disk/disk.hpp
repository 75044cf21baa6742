#pragma once

#include "mpio/disk/disk_memory.hpp"
#include "mpio/disk/outcome_handler.hpp"
#include "mpio/disk/port_poll.hpp"
#include "mpio/reservations/claim.hpp"

namespace twinpath::mpio {

// One logical unit, over all the paths that reach it. It checks requests, and joins the parts
// that queue them, pick their paths and retry them elsewhere.
class Disk final : public BlockDevice {
public:
    // What all disks share.
    struct Services {
        Scheduler& scheduler;
        events::Sink& events;
        Relogins& relogins;
        Drains& drains;
        LedgerKeeper& ledger;
        Bytes zeros;             // kMaxTransfer bytes of them
        DiskMemories* memories;  // may be null
    };

    // `name` is the LUN's WWID, made unique if need be.
    Disk(const Services& services, const Options& options, const std::string& name,
         const scsi::LunInfo& lun);

    const std::string& wwid() const override { return roster_.disk_name(); }
    Geometry geometry() const override;
    void submit(Request& request) override;
    CacheLosses cache_losses() const override { return cache_.losses(); }

    const scsi::LunInfo& identity() const { return roster_.identity(); }
    bool matches(const scsi::LunInfo& lun) const { return roster_.membership().matches(lun); }
    // With this disk's own settings applied.
    const Options& options() const { return options_; }
    void set_policy(Policy policy) { options_.policy = policy; }
    DiskState state() const { return roster_.state(); }
    // What a user should know beyond the state of the paths. Empty if nothing.
    std::string note() const;
    const DiskPaths& paths() const { return roster_.paths(); }
    size_t requests_in_flight() const { return completions_.outstanding(); }
    // Those among them by which the disk checks unflushed writes.
    std::vector<const Request*> own_reads() const { return cache_.own_reads(); }
    // Handed to paths, retries included.
    uint64_t commands_sent() const { return dispatcher_.commands_sent(); }
    uint64_t failed_requests() const { return completions_.failures(); }
    // From submission to completion, with any wait for a path or a fence.
    const LatencyHistogram& latency() const { return completions_.latency(); }
    bool has_unflushed_writes() const { return cache_.needs_flush(); }
    DiskFence& fence() { return fence_; }
    const DiskFence& fence() const { return fence_; }
    Reservations& reservations() { return reservations_; }
    const Reservations& reservations() const { return reservations_; }
    Claim& claim() { return claim_; }

    // Until then, a write that fails for lack of space or a device error is tried again.
    void persevere_until(Instant end) { outcomes_.persevere_until(end); }

    // Sees each request, with its status in `progress`, just before it completes.
    void watch_requests(Completions::Watcher watcher) { completions_.watch(std::move(watcher)); }

    // What Multipath tells a disk of its paths.
    void inherit_doubts() { ledger_.inherit_doubts(); }
    void take_scan(MonitoredPath& monitored) { roster_.take_scan(monitored); }
    void remove_path(const MonitoredPath& monitored) { roster_.remove(monitored); }
    void on_paths_changed() { roster_.refresh(); }
    void on_room() { dispatcher_.on_room(); }
    void on_unit_attention(const MonitoredPath& monitored, srp::Lun lun, scsi::SenseCode code);
    void on_deferred_error(const MonitoredPath& monitored, srp::Lun lun);
    // Fails all requests, present and future. The paths must be down.
    void shut_down();

private:
    DiskMemory& find_memory(DiskMemories* memories, const std::string& name, uint32_t block_size);
    DiskParts parts();
    IoStatus validate(const Request& request) const;
    void on_roster_changed();
    void on_fenced(IntrusiveList<Fragment>& released);

    Scheduler& scheduler_;
    Options options_;
    std::unique_ptr<DiskMemory> own_memory_;
    DiskMemory& memory_;
    PathRoster roster_;
    PortPoll port_poll_;
    CacheWatch cache_;
    DiskFence fence_;
    DiskLedger ledger_;
    Reservations reservations_;
    Claim claim_;
    Completions completions_;
    Backlog backlog_;
    Dispatcher dispatcher_;
    OutcomeHandler outcomes_;
};

}  // namespace twinpath::mpio
