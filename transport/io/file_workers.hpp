#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "transport/io/doorbell.hpp"
#include "transport/io/io_operation.hpp"

namespace twinpath {

// Threads that make the blocking calls of file requests. There are as many as there are calls
// under way, so a file that hangs holds up no other. All methods are for the loop's thread.
class FileWorkers : Pinned {
public:
    using ResultHandler = std::function<void(IoOperation&, int result)>;

    // `work_done` rings when there is something for collect_results().
    FileWorkers(Doorbell work_done, ResultHandler on_result);
    ~FileWorkers();

    void take_on(IoOperation& operation);
    // Returns false if its call has begun.
    bool take_back(const IoOperation& operation);

    void collect_results();
    // Also waits for the first.
    void await_results();

private:
    struct Job {
        IoOperation* operation;
        int result = 0;
    };
    using Jobs = std::list<Job>;

    // Cached writes take their file's lock, so more than one thread for them would only contend.
    struct Lane {
        int file;
        Jobs waiting;
    };

    struct Worker {
        std::jthread thread;
        bool has_ended = false;
    };

    bool add_worker();
    void work(Worker& self);
    void run_next(std::unique_lock<std::mutex>& lock);
    void advance_lane(const io::Request& ended);

    Doorbell work_done_;
    ResultHandler on_result_;
    Jobs spare_;  // so that nothing is allocated per request

    std::mutex mutex_;
    std::condition_variable has_job_;
    std::condition_variable has_result_;
    Jobs ready_;
    Jobs done_;
    std::vector<Lane> lanes_;  // those with a job that is ready or running
    size_t idle_workers_ = 0;
    bool is_stopping_ = false;
    std::list<Worker> workers_;
};

}  // namespace twinpath
