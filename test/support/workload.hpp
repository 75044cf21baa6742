#pragma once

#include "test/support/stack.hpp"

namespace twinpath::test {

struct WorkloadOptions {
    size_t depth = 4;
    size_t max_sectors = 32;
    // Up to this long between a completion and the next request.
    Duration max_pause{};
};

// Random reads, overwrites, trims and flushes, checked against a model of the disk. It fails the
// test on wrong data, on a second completion, and if an HCA can reach or touches a buffer whose
// request has completed.
class Workload : Pinned {
public:
    Workload(Stack& stack, mpio::Disk& disk, const WorkloadOptions& options = {});
    // Shuts the host down if requests are still in flight.
    ~Workload();

    // Waits for the requests in flight.
    void stop(Duration limit = 10s);
    bool matches(const TestStore& store) const;

    uint64_t completed = 0;
    uint64_t errors = 0;
    Duration longest{};

private:
    class Worker;

    Stack& stack_;
    mpio::Disk& disk_;
    WorkloadOptions options_;
    bool is_stopping_ = false;
    size_t in_flight_ = 0;
    uint64_t last_stamp_ = 0;
    std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace twinpath::test
