#pragma once

#include "mpio/disk/block_device.hpp"
#include "tools/lab/sim/judge.hpp"
#include "tools/lab/sim/sim_store.hpp"
#include "transport/verbs/device_tree.hpp"

namespace twinpath::sim {

struct WorkloadOptions {
    // The bytes of the disk up to the end of the last stretch.
    uint64_t end() const { return start + depth * max_sectors * block_size; }

    // Each request in flight has a stretch of the disk to itself, of max_sectors blocks.
    size_t depth = 4;
    size_t max_sectors = 32;
    // Up to this long between a completion and the next request.
    Duration max_pause{};
    uint32_t block_size = 512;
    uint64_t start = 0;  // of the first stretch, in bytes
};

std::string_view name_of(mpio::Operation operation);
std::string_view name_of(mpio::IoStatus status);

// Random reads, overwrites, trims and flushes, checked against a model of the disk. It tells the
// judge of wrong data, of a second completion, and if an HCA can reach or touches a buffer whose
// request has completed. Destroy it only when it is idle.
class Workload : Pinned {
public:
    using ErrorHandler = std::function<void(const mpio::Request&, mpio::IoStatus)>;

    Workload(Scheduler& scheduler, Random& random, Judge& judge, const WorkloadOptions& options);
    ~Workload();

    // `tree` has the HCAs that serve the disk. The model carries over from an earlier host.
    void attach(mpio::BlockDevice& disk, const verbs::DeviceTree& tree);
    // The disk must have completed all requests.
    void detach();
    // Also checks each change as it lands, and that no flush hides the loss of the store's cache.
    void watch(SimStore& store);
    // For a target that names its cache. Any loss of an acknowledged change must be reported then,
    // even one that cannot be seen.
    void note_cache_loss();
    // For each block that a loss of the cache has changed.
    void note_rollback(uint64_t block);
    void on_error(ErrorHandler handler) { on_error_ = std::move(handler); }

    // Ends every pause, and a stop.
    void hurry();
    void stop_issuing() { is_stopped_ = true; }
    size_t in_flight() const { return in_flight_; }

    // The caller's memory for these bytes of the disk, which is empty unless it is a read or a
    // write. Nothing if no request in flight reads them, or changes them, as asked.
    std::optional<ConstBytes> buffer_for(uint64_t offset, uint64_t length, bool reads) const;
    // `contents` runs from the start of the disk to at least options().end().
    bool matches(ConstBytes contents) const;
    const WorkloadOptions& options() const { return options_; }

    uint64_t completed = 0;
    uint64_t errors = 0;
    Duration longest{};

private:
    class Worker;

    Worker* worker_at(uint64_t offset) const;
    void check_flush(uint32_t serial);
    void forget_promises();
    void on_store_request(const target::StoreRequest& request);

    Scheduler& scheduler_;
    Random& random_;
    Judge& judge_;
    WorkloadOptions options_;
    mpio::BlockDevice* disk_ = nullptr;
    const verbs::DeviceTree* tree_ = nullptr;
    const SimStore* store_ = nullptr;
    ErrorHandler on_error_;

    bool is_stopped_ = false;
    size_t in_flight_ = 0;
    uint32_t last_serial_ = 0;
    bool has_cached_write_ = false;  // acknowledged, and only in the store's cache
    // The last serial that had been given out when such a write was lost. Until a flush fails, no
    // later one may succeed.
    std::optional<uint32_t> unreported_loss_;
    std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace twinpath::sim
