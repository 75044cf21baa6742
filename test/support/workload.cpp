#include "test/support/workload.hpp"

namespace twinpath::test {

Workload::Workload(Stack& stack, mpio::Disk& disk, const sim::WorkloadOptions& options)
    : WorkloadJudge{sim::Judge(stack.scheduler)},
      sim::Workload(stack.scheduler, stack.random, judge, options),
      stack_(stack) {
    attach(disk, stack.host->tree);
}

Workload::~Workload() {
    if (in_flight() > 0) {
        stack_.host->multipath->shut_down();
    }
    EXPECT_FALSE(judge.violation()) << judge.violation()->what;
}

void Workload::stop(Duration limit) {
    stop_issuing();
    stack_.await([this] { return in_flight() == 0; }, limit);
}

bool Workload::matches(const TestStore& store) const {
    return sim::Workload::matches(store.peek(0, options().end()));
}

}  // namespace twinpath::test
