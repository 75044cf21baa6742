#pragma once

#include <atomic>
#include <deque>

#include "tools/fio/stack_access.hpp"

namespace twinpath::fio {

// What is settled about a job before any job starts.
struct JobPlan {
    Settings settings;
    std::vector<std::string> disks;  // one for each of fio's files
    uint32_t depth = 1;
    bool is_thread = false;
    bool pauses = false;  // between requests, for a rate or a think time
    bool shares_stack = false;
    // In memory that fio's processes share. Set when fio is told to stop.
    std::atomic<bool>* is_interrupted = nullptr;
};

// The requests of one running job, from fio's queue to its completion.
class Job : Pinned {
public:
    static Result<std::unique_ptr<Job>> start(const JobPlan& plan);
    ~Job() { drain(); }

    mpio::BlockDevice& disk(size_t file_number) const { return *disks_.at(file_number); }
    Io& make_io(void* unit) { return ios_.emplace_back(*stack_, unit); }

    size_t disk_count() const { return disks_.size(); }
    Result<void> add_disk(const std::string& name);

    void queue(Io& io);
    // fio calls this after every request, but sending is far cheaper in batches. So requests may
    // stay queued until collect() runs out of completions.
    void commit();
    // Returns from `least` to `most` completed requests, or fewer if `limit` passes.
    std::span<Io* const> collect(size_t least, size_t most, std::optional<Duration> limit);
    // Returns once no HCA can touch the job's buffers.
    void drain() { collect(outstanding_, outstanding_, std::nullopt); }

private:
    explicit Job(const JobPlan& plan);
    void wait_for(size_t count, std::optional<Duration> limit);

    const JobPlan& plan_;
    size_t batch_size_;
    std::deque<Io> ios_;
    Ios queued_;
    Ios completed_;
    size_t collected_ = 0;    // of completed_
    size_t outstanding_ = 0;  // queued, and not yet collected
    std::unique_ptr<StackAccess> stack_;
    std::vector<mpio::BlockDevice*> disks_;
};

}  // namespace twinpath::fio
