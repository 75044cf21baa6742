#pragma once

#include "tools/target/backing_store.hpp"
#include "tools/target/store/background_job.hpp"

namespace twinpath::target {

// Requests that each need a BackgroundJob, one after another.
class BackgroundQueue : Pinned {
public:
    struct Job {
        BackgroundJob::Work work;  // must not touch the request
        BackgroundJob::Done done;
    };
    using Planner = std::function<Job(StoreRequest&)>;

    // `plan` is called when a request's turn has come.
    BackgroundQueue(EventLoop& loop, Planner plan) : plan_(std::move(plan)), job_(loop) {}

    void submit(StoreRequest& request) {
        waiting_.push_back(request);
        start_next();
    }

    void abandon_requests() {
        waiting_.clear();
        if (job_.is_running()) {
            std::ignore = job_.wait();
        }
    }

private:
    void start_next() {
        if (job_.is_running() || waiting_.empty()) {
            return;
        }
        Job next = plan_(take_front(waiting_));
        job_.start(next.work, [this, done = std::move(next.done)](const Result<void>& result) {
            start_next();
            done(result);
        });
    }

    Planner plan_;
    IntrusiveList<StoreRequest> waiting_;
    BackgroundJob job_;
};

}  // namespace twinpath::target
