#pragma once

#include <boost/intrusive/set.hpp>
#include <functional>
#include <memory>
#include <vector>

#include "mpio/disk/block_device.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::exports {

class ExportedDisk;

// A request for any range of bytes. Derive from this and keep it alive, with its buffer, until
// on_done(). Reuse it: it allocates one block the first time that it is unaligned.
class DiskRequest : Pinned {
public:
    virtual ~DiskRequest() = default;

    // Called exactly once, never from inside submit(). The request may be submitted again.
    virtual void on_done(mpio::IoStatus status) = 0;

    mpio::Operation operation = mpio::Operation::read;
    uint64_t offset = 0;
    uint64_t length = 0;
    std::byte* buffer = nullptr;  // read and write only
    bool force_unit_access = false;
    bool may_deallocate = false;  // write_zeroes only
    bool must_deallocate = false;
    std::span<mpio::Extent> extents;          // block_status only, as in mpio::Request
    mpio::LossCursor* loss_cursor = nullptr;  // whose flush it is

protected:
    DiskRequest() = default;

private:
    friend class ExportedDisk;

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

    // What the device is doing for the present stage.
    struct Step final : mpio::Request {
        explicit Step(DiskRequest& request) : owner(request) {}
        void on_complete(mpio::IoStatus status) override;

        DiskRequest& owner;
    };

    using ChangeHook = boost::intrusive::set_member_hook<
        boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

    ExportedDisk* disk_ = nullptr;
    Stage stage_ = Stage::waiting;
    Step step_{*this};
    mpio::LossCursor losses_since_begin_;  // for the flush that stands in for FUA
    uint64_t blocks_begin_ = 0;            // the range, widened to whole blocks
    uint64_t blocks_end_ = 0;
    uint64_t body_begin_ = 0;  // the range, narrowed to whole blocks
    uint64_t body_end_ = 0;
    std::vector<std::byte> edge_block_;
    ChangeHook change_hook_;
    uint32_t earlier_overlaps_ = 0;
};

// A disk as all of its front ends share it. It takes unaligned requests, and runs requests that
// change the same block in the order of their arrival, whichever front end they come from.
//
// It outlives its front ends. Destroy it only when it is idle, or after the device.
class ExportedDisk : Pinned {
public:
    ExportedDisk(Scheduler& scheduler, mpio::BlockDevice& device);

    const std::string& wwid() const { return device_.wwid(); }
    mpio::Geometry geometry() const { return device_.geometry(); }

    // A trim leaves partial blocks as they are.
    void submit(DiskRequest& request);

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
    friend class DiskRequest;
    using Stage = DiskRequest::Stage;

    struct FirstBlock {
        using type = uint64_t;
        uint64_t operator()(const DiskRequest& request) const { return request.blocks_begin_; }
    };
    using Changes = boost::intrusive::multiset<
        DiskRequest,
        boost::intrusive::member_hook<DiskRequest, DiskRequest::ChangeHook,
                                      &DiskRequest::change_hook_>,
        boost::intrusive::key_of_value<FirstBlock>, boost::intrusive::constant_time_size<false>>;

    template <typename Visit>
    void for_each_overlapping_change(const DiskRequest& request, const Visit& visit);
    void enqueue_change(DiskRequest& request);
    void retire_change(DiskRequest& request);

    static bool needs_stage(const DiskRequest& request);
    static void prepare_step(DiskRequest& request);
    static void merge_edge(DiskRequest& request);
    static void fit_extents(DiskRequest& request);
    void begin(DiskRequest& request);
    bool start_next_stage(DiskRequest& request);
    void on_step_complete(DiskRequest& request, mpio::IoStatus status);
    void finish_soon(DiskRequest& request, mpio::IoStatus status);
    void finish(DiskRequest& request, mpio::IoStatus status);
    void run_deferred_work();

    mpio::BlockDevice& device_;
    size_t in_flight_ = 0;
    bool has_untold_loss_ = false;
    Changes changes_;  // running or waiting
    size_t long_changes_ = 0;
    IntrusiveList<DiskRequest::Step> finished_early_;
    std::vector<std::function<void()>> idle_callbacks_;
    Deferred deferred_work_;
};

}  // namespace twinpath::exports
