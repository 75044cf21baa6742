#pragma once

#include <deque>

#include "mpio/disk/completions.hpp"
#include "mpio/fence/cache_watch.hpp"
#include "mpio/fence/disk_fence.hpp"

namespace twinpath::mpio {

// What a disk has yet to send. It cuts requests into fragments, and ends each request with the last
// of them.
class Backlog : Pinned {
public:
    // Reads and flushes queue apart from writes, which a fence may block.
    class Queue {
    public:
        bool empty() const { return retries_.empty() && requests_.empty(); }
        // Of the request that is next.
        Instant submitted_at() const;

    private:
        friend class Backlog;

        IntrusiveList<Fragment> retries_;
        IntrusiveList<Request> requests_;
    };

    struct Handlers {
        std::function<void()> on_work;  // there is more to send
        Fragment::Handler on_outcome;
    };

    Backlog(Scheduler& scheduler, const CacheWatch& cache, DiskFence& fence,
            Completions& completions, Handlers handlers)
        : scheduler_(scheduler),
          cache_(cache),
          fence_(fence),
          completions_(completions),
          handlers_(std::move(handlers)) {}

    Queue& reads() { return reads_; }
    Queue& writes() { return writes_; }
    bool empty() const { return reads_.empty() && writes_.empty(); }

    void add(Request& request);
    // A retry, or else as much of the next request as `path` takes.
    Fragment& take_next(Queue& queue, const DiskPath& path);
    void requeue(Fragment& fragment);
    void requeue_after(Fragment& fragment, Duration delay);
    void requeue_fenced(IntrusiveList<Fragment>& writes);

    void finish(Fragment& fragment, IoStatus status);
    // No more of the request is sent, and it completes with the last of its fragments.
    void finish_issuing(Request& request, IoStatus status);
    // Also reaches what the fence holds, but nothing that a path has.
    void fail_waiting(IoStatus status, const std::function<bool(const Request&)>& has_expired);

private:
    Queue& queue_for(const Request& request);
    Fragment& cut_fragment(Request& request, const DiskPath& path);
    bool must_start_over(const Request& request) const;

    Scheduler& scheduler_;
    const CacheWatch& cache_;
    DiskFence& fence_;
    Completions& completions_;
    Handlers handlers_;

    std::deque<Fragment> fragments_;  // grows to the depth in use, which the paths' room bounds
    IntrusiveList<Fragment> free_fragments_;
    IntrusiveList<Fragment> delayed_;
    Queue reads_;
    Queue writes_;
};

}  // namespace twinpath::mpio
