#include "transport/io/file_workers.hpp"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>

#include "transport/io/blocked_signals.hpp"

namespace twinpath {
namespace {

constexpr Duration kIdleWorkerLife = 5s;

int make_blocking_call(const io::Request& request) {
    const io::ForEachKind call{
        [](const io::Read& read) {
            return io::result_of(pread(read.file, read.buffer.data(), read.buffer.size(),
                                       static_cast<off_t>(read.offset)));
        },
        [](const io::Write& write) {
            const iovec data{const_cast<std::byte*>(write.data.data()), write.data.size()};
            return io::result_of(pwritev2(write.file, &data, 1, static_cast<off_t>(write.offset),
                                          write.is_durable ? RWF_DSYNC : 0));
        },
        [](const io::Fallocate& range) {
            return io::result_of(fallocate(range.file, range.mode, static_cast<off_t>(range.offset),
                                           static_cast<off_t>(range.length)));
        },
        [](const io::Fdatasync& sync) { return io::result_of(fdatasync(sync.file)); },
        [](const auto&) { return -EOPNOTSUPP; }};
    return std::visit(call, request);
}

// A durable write spends its time outside the lock, waiting for the disk.
std::optional<int> lane_of(const io::Request& request) {
    const auto* write = std::get_if<io::Write>(&request);
    const bool takes_turns =
        write != nullptr && write->caching == io::Caching::cached && !write->is_durable;
    return takes_turns ? std::optional(write->file) : std::nullopt;
}

}  // namespace

FileWorkers::FileWorkers(Doorbell work_done, ResultHandler on_result)
    : work_done_(std::move(work_done)), on_result_(std::move(on_result)) {}

FileWorkers::~FileWorkers() {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
    has_job_.notify_all();
}

void FileWorkers::take_on(IoOperation& operation) {
    if (spare_.empty()) {
        spare_.emplace_back();
    }
    spare_.front() = {&operation};
    std::unique_lock lock(mutex_);
    if (const std::optional<int> file = lane_of(operation.request())) {
        if (const auto lane = std::ranges::find(lanes_, *file, &Lane::file); lane != lanes_.end()) {
            lane->waiting.splice(lane->waiting.end(), spare_, spare_.begin());
            return;
        }
        lanes_.push_back({*file});
    }
    ready_.splice(ready_.end(), spare_, spare_.begin());
    if (ready_.size() <= idle_workers_) {
        lock.unlock();
        has_job_.notify_one();
    } else if (!add_worker() && workers_.empty()) {
        run_next(lock);  // no thread can be had, and late is better than never
    }
}

bool FileWorkers::take_back(const IoOperation& operation) {
    const auto take_from = [&](Jobs& jobs) {
        const auto job = std::ranges::find(jobs, &operation, &Job::operation);
        if (job == jobs.end()) {
            return false;
        }
        spare_.splice(spare_.begin(), jobs, job);
        return true;
    };
    const std::scoped_lock lock(mutex_);
    if (take_from(ready_)) {
        advance_lane(operation.request());
        return true;
    }
    return std::ranges::any_of(lanes_, take_from, &Lane::waiting);
}

void FileWorkers::collect_results() {
    work_done_.silence();
    Jobs done;
    {
        const std::scoped_lock lock(mutex_);
        done.swap(done_);
    }
    for (const Job& job : done) {
        on_result_(*job.operation, job.result);
    }
    spare_.splice(spare_.begin(), done);
}

void FileWorkers::await_results() {
    {
        std::unique_lock lock(mutex_);
        has_result_.wait(lock, [this] { return !done_.empty(); });
    }
    collect_results();
}

bool FileWorkers::add_worker() {
    workers_.remove_if([](const Worker& worker) { return worker.has_ended; });
    Worker& worker = workers_.emplace_back();
    const BlockedSignals blocked;
    try {
        worker.thread = std::jthread([this, &worker] { work(worker); });
    } catch (const std::system_error&) {
        workers_.pop_back();
        return false;
    }
    ++idle_workers_;
    return true;
}

void FileWorkers::work(Worker& self) {
    pthread_setname_np(pthread_self(), "twinpath-file");
    std::unique_lock lock(mutex_);
    const auto is_wanted = [this] { return is_stopping_ || !ready_.empty(); };
    while (has_job_.wait_for(lock, kIdleWorkerLife, is_wanted) && !is_stopping_) {
        --idle_workers_;
        run_next(lock);
        ++idle_workers_;
    }
    --idle_workers_;
    self.has_ended = true;
}

void FileWorkers::run_next(std::unique_lock<std::mutex>& lock) {
    Jobs running;
    running.splice(running.end(), ready_, ready_.begin());
    Job& job = running.front();
    lock.unlock();
    job.result = make_blocking_call(job.operation->request());
    lock.lock();
    advance_lane(job.operation->request());
    if (done_.empty()) {
        work_done_.ring();
        has_result_.notify_one();
    }
    done_.splice(done_.end(), running);
}

// The next job of the lane goes to whoever had, or was to get, the one that ended.
void FileWorkers::advance_lane(const io::Request& ended) {
    if (const std::optional<int> file = lane_of(ended)) {
        const auto lane = std::ranges::find(lanes_, *file, &Lane::file);
        if (lane->waiting.empty()) {
            lanes_.erase(lane);
        } else {
            ready_.splice(ready_.end(), lane->waiting, lane->waiting.begin());
        }
    }
}

}  // namespace twinpath
