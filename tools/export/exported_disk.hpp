#pragma once

#include <boost/intrusive/set.hpp>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "mpio/disk/block_device.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::exports {

// A disk as all of its front ends share it. It takes unaligned requests, and runs requests that
// change the same block in the order of their arrival, whichever front end they come from.
//
// It outlives its front ends. Destroy it only when it is idle, or after the device.
class ExportedDisk : Pinned {
public:
    ExportedDisk(Scheduler& scheduler, mpio::BlockDevice& device);

    const std::string& wwid() const { return device_.wwid(); }
    mpio::Geometry geometry() const { return device_.geometry(); }

    // For any range of bytes. A trim leaves partial blocks as they are.
    void submit(mpio::Request& request);

    mpio::CacheLosses cache_losses() const { return device_.cache_losses(); }
    mpio::LossCursor new_loss_cursor() const { return device_.new_loss_cursor(); }
    // The client hears no more answers, though its requests may still be in flight.
    void note_departure(mpio::LossCursor& client);
    // Whether a client has left without being told of a lost cache.
    bool has_untold_loss() const { return has_untold_loss_; }

    size_t requests_in_flight() const { return in_flight_; }

    // Calls back once nothing is in flight, never from inside this call. The callback may destroy
    // the disk.
    void when_idle(std::function<void()> callback);

    // For a front end that goes away while the device still has its requests and buffers.
    void keep_until_idle(std::shared_ptr<void> owner);

private:
    // In the order in which they run. Head and tail are the partial blocks around the body.
    enum class Stage {
        waiting,
        read_head,
        write_head,
        read_tail,
        write_tail,
        body,
        map,
        flush,
        done
    };

    using ChangeHook = boost::intrusive::set_member_hook<
        boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

    struct Job;

    // What the device is doing for a job's present stage.
    struct Step final : mpio::Request {
        Step(ExportedDisk& owner, Job& whole) : disk(owner), job(whole) {}
        void on_complete(mpio::IoStatus status) override { disk.on_step_complete(job, status); }

        ExportedDisk& disk;
        Job& job;
    };

    // How far one request has got.
    struct Job {
        explicit Job(ExportedDisk& disk) : step(disk, *this) {}

        mpio::Request* request = nullptr;
        Stage stage = Stage::waiting;
        Step step;
        mpio::LossCursor losses_since_begin;  // for the flush that stands in for FUA
        uint64_t blocks_begin = 0;            // the range, widened to whole blocks
        uint64_t blocks_end = 0;
        uint64_t body_begin = 0;  // the range, narrowed to whole blocks
        uint64_t body_end = 0;
        std::vector<std::byte> edge_block;
        ChangeHook change_hook;
        uint32_t earlier_overlaps = 0;
    };

    struct FirstBlock {
        using type = uint64_t;
        uint64_t operator()(const Job& job) const { return job.blocks_begin; }
    };
    using Changes = boost::intrusive::multiset<
        Job, boost::intrusive::member_hook<Job, ChangeHook, &Job::change_hook>,
        boost::intrusive::key_of_value<FirstBlock>, boost::intrusive::constant_time_size<false>>;

    template <typename Visit>
    void for_each_overlapping_change(const Job& job, const Visit& visit);
    void enqueue_change(Job& job);
    void retire_change(Job& job);

    static bool needs_stage(const Job& job);
    static void prepare_step(Job& job);
    static void merge_edge(Job& job);
    static void fit_extents(Job& job);
    void begin(Job& job);
    bool start_next_stage(Job& job);
    void on_step_complete(Job& job, mpio::IoStatus status);
    void finish_soon(Job& job, mpio::IoStatus status);
    void finish(Job& job, mpio::IoStatus status);
    void run_deferred_work();

    mpio::BlockDevice& device_;
    size_t in_flight_ = 0;
    bool has_untold_loss_ = false;
    std::deque<Job> jobs_;            // grows to the most requests that have been in flight at once
    IntrusiveList<Step> idle_steps_;  // of the jobs that have no request
    Changes changes_;                 // running or waiting
    size_t long_changes_ = 0;
    IntrusiveList<Step> finished_early_;
    std::vector<std::function<void()>> idle_callbacks_;
    Deferred deferred_work_;
};

}  // namespace twinpath::exports
