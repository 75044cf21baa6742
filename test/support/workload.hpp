#pragma once

#include "test/support/stack.hpp"
#include "tools/lab/sim/workload.hpp"

namespace twinpath::test {

struct WorkloadJudge {
    sim::Judge judge;
};

// The simulator's workload, on a disk of the stack's host. A violation fails the test.
class Workload : WorkloadJudge, public sim::Workload {
public:
    Workload(Stack& stack, mpio::Disk& disk, const sim::WorkloadOptions& options = {});
    // Shuts the host down if requests are still in flight.
    ~Workload();  // NOLINT(bugprone-derived-method-shadowing-base-method): a destructor

    // Waits for the requests in flight.
    void stop(Duration limit = 10s);
    bool matches(const TestStore& store) const;

private:
    Stack& stack_;
};

}  // namespace twinpath::test
