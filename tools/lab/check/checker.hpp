#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "tools/lab/check/extent.hpp"
#include "tools/lab/check/medium.hpp"
#include "transport/io/page_buffer.hpp"
#include "transport/io/random.hpp"

namespace twinpath::lab {

struct CheckOptions {
    static constexpr uint64_t kMaxSize = 64 * kGiB;

    uint64_t seed = 0;          // of the workload
    uint64_t run = 1;           // tells this run's data from any other's; not 0
    uint64_t size = 32 * kMiB;  // from the start of the disk, and at most all of it
    uint32_t queue_depth = 32;
    // For any one request. Longer than the default no-path timeout.
    Duration io_timeout = 90s;
};

struct CheckResult {
    static constexpr size_t kMaxFindings = 100;

    uint64_t requests() const { return reads + writes + trims + flushes; }
    uint64_t damaged_extents() const;
    bool passed(bool allow_errors) const;

    uint64_t size = 0;
    uint64_t reads = 0;
    uint64_t writes = 0;
    uint64_t trims = 0;
    uint64_t flushes = 0;
    uint64_t bytes = 0;  // read and written
    Duration longest_request{};

    uint64_t io_errors = 0;
    std::string first_io_error;
    uint64_t bytes_read_at_end = 0;
    std::optional<std::string> abort_reason;
    std::array<uint64_t, kDamages.size()> damage_counts{};
    std::vector<Finding> findings;  // the first ones
};

// A workload that knows what each block may hold. It reads every extent before it changes it, so
// that no damage is overwritten unseen.
class Checker : Pinned {
public:
    using Progress = std::function<void()>;

    static Result<std::unique_ptr<Checker>> create(std::unique_ptr<Medium> medium,
                                                   const CheckOptions& options);

    // Both return with nothing in flight, or with an abort reason in the result.
    void exercise(const std::function<bool()>& keep_going, const Progress& progress);
    void read_everything(const Progress& progress);

    const CheckResult& result() const { return result_; }

private:
    using Clock = std::chrono::steady_clock;

    // Requests that are made one after the other, on one extent.
    struct Job {
        bool is_idle() const { return plan.empty(); }

        PageBuffer buffer;
        std::optional<size_t> extent;
        std::deque<Transfer::Kind> plan;             // the first is in flight
        std::optional<Duration> superseded_latency;  // of the change that this job overwrites
        Transfer transfer;
        Clock::time_point submitted_at;
    };

    Checker(std::unique_ptr<Medium> medium, const CheckOptions& options);

    Result<void> lay_out_extents();
    // `plan_job` leaves a job idle if there is nothing for it.
    void run(const std::function<void(Job&)>& plan_job, const Progress& progress);
    Result<bool> run_pass(const std::function<void(Job&)>& plan_job);
    void plan_random_job(Job& job);
    void claim_extent(Job& job, size_t index);
    Result<void> submit(Job& job);
    void complete(Job& job);
    void note_success(Job& job);

    CheckOptions options_;
    Random random_;
    std::vector<Extent> extents_;
    std::vector<bool> is_claimed_;
    std::vector<Job> jobs_;
    bool is_final_pass_ = false;
    CheckResult result_;
    std::unique_ptr<Medium> medium_;  // last, so that it lets go of the buffers first
};

}  // namespace twinpath::lab
