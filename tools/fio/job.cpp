#include "tools/fio/job.hpp"

namespace twinpath::fio {
namespace {

// How long requests still get once fio has been told to stop.
constexpr Duration kPatienceWhenInterrupted = 2s;

// While the target works on one batch, we make the next.
constexpr uint32_t kBatchesInFlight = 2;

}  // namespace

Result<std::unique_ptr<Job>> Job::start(const JobPlan& plan) {
    std::unique_ptr<Job> job(new Job(plan));
    // Keep-alives and the control socket must not wait for a job that sleeps.
    const bool needs_thread = plan.shares_stack || plan.pauses;
    TWINPATH_ASSIGN(job->stack_, needs_thread ? join_shared_stack(plan.settings)
                                              : open_own_stack(plan.settings));
    TWINPATH_ASSIGN(job->disks_, job->stack_->wait_for_disks(plan.disks));
    return job;
}

Job::Job(const JobPlan& plan)
    : plan_(plan), batch_size_(plan.pauses ? 1 : std::max(plan.depth / kBatchesInFlight, 1U)) {}

Result<void> Job::add_disk(const std::string& name) {
    const auto found = stack_->wait_for_disks({&name, 1});
    TWINPATH_TRY(found);
    disks_.push_back(found->front());
    return {};
}

void Job::queue(Io& io) {
    queued_.push_back(&io);
    ++outstanding_;
}

void Job::commit() {
    if (queued_.size() >= batch_size_) {
        stack_->exchange(queued_, completed_, 0);
    }
}

std::span<Io* const> Job::collect(size_t least, size_t most, std::optional<Duration> limit) {
    if (outstanding_ == 0) {
        return {};
    }
    if (completed_.size() - collected_ < std::max<size_t>(least, 1) || collected_ >= plan_.depth) {
        completed_.erase(completed_.begin(),
                         completed_.begin() + static_cast<ptrdiff_t>(collected_));
        collected_ = 0;
        wait_for(std::min(least, outstanding_), limit);
    }
    const size_t count = std::min(most, completed_.size() - collected_);
    const std::span<Io* const> taken = std::span(completed_).subspan(collected_, count);
    collected_ += count;
    outstanding_ -= count;
    return taken;
}

void Job::wait_for(size_t count, std::optional<Duration> limit) {
    const auto missing = [&] { return count - std::min(count, completed_.size()); };
    if (!completed_.empty() && missing() == 0) {
        return;
    }
    stack_->exchange(queued_, completed_, limit == 0s ? 0 : missing());
    if (missing() == 0) {
        return;
    }
    const auto start = std::chrono::steady_clock::now();
    auto last_uninterrupted = start;
    for (auto now = start; missing() > 0 && (!limit || now - start < *limit);
         now = std::chrono::steady_clock::now()) {
        if (!plan_.is_interrupted->load()) {
            last_uninterrupted = now;
        } else if (now - last_uninterrupted >= kPatienceWhenInterrupted) {
            stack_->shut_down();
        }
        stack_->exchange(queued_, completed_, missing());
    }
}

}  // namespace twinpath::fio
