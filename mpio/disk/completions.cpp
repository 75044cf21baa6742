#include "mpio/disk/completions.hpp"

namespace twinpath::mpio {

void Completions::add(Request& request) {
    completed_.push_back(request);
    deliver_.schedule();
}

void Completions::deliver() {
    IntrusiveList<Request> completed;
    completed.swap(completed_);
    while (!completed.empty()) {
        Request& request = take_front(completed);
        --outstanding_;
        if (watcher_) {
            watcher_(request);
        }
        failures_ += request.progress.status == IoStatus::ok ? 0 : 1;
        latency_.add(scheduler_.now() - request.progress.submitted_at);
        request.on_complete(request.progress.status);
    }
}

}  // namespace twinpath::mpio
