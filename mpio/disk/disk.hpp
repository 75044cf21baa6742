#pragma once

#include <deque>

#include "mpio/disk/membership.hpp"
#include "mpio/disk/retry.hpp"
#include "mpio/disk/selector.hpp"
#include "mpio/fence/cache_watch.hpp"
#include "mpio/fence/disk_fence.hpp"
#include "mpio/fence/ledger.hpp"
#include "mpio/health/condition.hpp"
#include "mpio/reservations/claim.hpp"
#include "mpio/reservations/reservations.hpp"

namespace twinpath::mpio {

// One logical unit, over all the paths that reach it. It splits requests, picks their paths,
// retries them elsewhere, and queues them while no path is left.
class Disk final : public BlockDevice {
public:
    // What all disks share.
    struct Services {
        Scheduler& scheduler;
        events::Sink& events;
        Relogins& relogins;
        LedgerKeeper& ledger;
        Bytes zeros;  // kMaxTransfer bytes of them
    };

    // `name` is the LUN's WWID, made unique if need be.
    Disk(const Services& services, const Options& options, std::string name,
         const scsi::LunInfo& lun);

    const std::string& wwid() const override { return name_; }
    Geometry geometry() const override;
    void submit(Request& request) override;
    CacheLosses cache_losses() const override { return cache_.losses(); }

    const scsi::LunInfo& identity() const { return membership_.identity(); }
    bool matches(const scsi::LunInfo& lun) const { return membership_.matches(lun); }
    // With this disk's own settings applied.
    const Options& options() const { return options_; }
    void set_policy(Policy policy) { options_.policy = policy; }
    DiskState state() const;
    // What a user should know beyond the state of the paths. Empty if nothing.
    std::string note() const;
    const DiskPaths& paths() const { return paths_; }
    size_t requests_in_flight() const { return requests_in_flight_; }
    // Those among them by which the disk checks unflushed writes.
    std::vector<const Request*> own_reads() const { return cache_.own_reads(); }
    // Handed to paths, retries included.
    uint64_t commands_sent() const { return commands_sent_; }
    uint64_t failed_requests() const { return failed_requests_; }
    // From submission to completion, with any wait for a path or a fence.
    const LatencyHistogram& latency() const { return latency_; }
    bool has_unflushed_writes() const { return cache_.needs_flush(); }
    DiskFence& fence() { return fence_; }
    const DiskFence& fence() const { return fence_; }
    Reservations& reservations() { return reservations_; }
    const Reservations& reservations() const { return reservations_; }
    Claim& claim() { return claim_; }

    // Until then, a write that fails for lack of space or a device error is tried again.
    void persevere_until(Instant end) { perseveres_until_ = end; }

    // Sees each request, with its status in `progress`, just before it completes.
    void watch_requests(std::function<void(const Request&)> watcher) {
        request_watcher_ = std::move(watcher);
    }

    // What Multipath tells a disk of its paths.
    void inherit_doubts();
    void take_scan(MonitoredPath& monitored);
    void remove_path(const MonitoredPath& monitored);
    void on_paths_changed();
    void on_room();
    void on_unit_attention(const MonitoredPath& monitored, srp::Lun lun, scsi::SenseCode code);
    void on_deferred_error(const MonitoredPath& monitored, srp::Lun lun);
    // Fails all requests, present and future. The paths must be down.
    void shut_down();

private:
    // Reads and flushes queue apart from writes, which a fence may block.
    struct Queue {
        bool empty() const { return retries.empty() && requests.empty(); }

        IntrusiveList<Fragment> retries;
        IntrusiveList<Request> requests;
    };

    DiskPath* find_path(const MonitoredPath& monitored) const;
    void review(DiskPath& path);
    void on_fenced(IntrusiveList<Fragment>& released);
    void ask_ports_again();
    DiskPath* path_to_activate();
    bool has_working_path() const;

    IoStatus validate(const Request& request) const;
    Queue& queue_for(const Request& request);
    void dispatch();
    bool dispatch_one(Queue& queue);
    void count_credit_stalls();
    Fragment& cut_fragment(Request& request, const DiskPath& path);
    Result<void> enter_in_ledger();
    void send(Fragment& fragment, DiskPath& path);
    bool may_have_missed_preemption(const DiskPath& path) const;
    void hand_to_path(Fragment& fragment);

    void on_outcome(Fragment& fragment, const initiator::Outcome& outcome);
    void follow(const Verdict& verdict, Fragment& fragment);
    void learn_from(DiskPath& path, const initiator::Outcome& outcome);
    void on_command_done(Fragment& fragment);
    void requeue(Fragment& fragment);
    bool must_start_over(const Request& request) const;
    void finish(Fragment& fragment, IoStatus status);
    void finish_issuing(Request& request, IoStatus status);
    void deliver_completions();

    bool is_overdue(const Request& request) const;
    void expire();
    void fail_waiting(IoStatus status, const std::function<bool(const Request&)>& has_expired);

    Scheduler& scheduler_;
    events::Sink& events_;
    LedgerKeeper& ledger_;
    Bytes zeros_;
    std::string name_;
    Options options_;
    Membership membership_;
    DiskPaths paths_;
    Selector selector_;
    CacheWatch cache_;
    Instant perseveres_until_;
    bool has_inherited_doubt_ = false;
    bool is_shut_down_ = false;
    std::optional<Instant> no_path_since_;
    size_t activations_ = 0;

    std::deque<Fragment> fragments_;  // grows to the depth in use, which the paths' room bounds
    IntrusiveList<Fragment> free_fragments_;
    IntrusiveList<Fragment> delayed_;
    Queue reads_;
    Queue writes_;
    IntrusiveList<Request> completed_;
    size_t requests_in_flight_ = 0;
    uint64_t commands_sent_ = 0;
    std::function<void(const Request&)> request_watcher_;
    uint64_t failed_requests_ = 0;
    LatencyHistogram latency_;
    DiskFence fence_;
    Reservations reservations_;
    Claim claim_;

    Deferred dispatch_;
    Deferred deliver_;
    Timer expiry_;
    Timer port_poll_;
};

}  // namespace twinpath::mpio
