#pragma once

#include "tools/fio/job.hpp"

namespace twinpath::fio {

// The plans of all jobs. fio sets every job up in its main thread before it starts or forks any,
// so this is where jobs that name the same local address are kept apart or made to share.
class Roster : Pinned {
public:
    // The jobs that come next start only when those so far have ended.
    void add_barrier() { concurrent_.clear(); }
    // The plan lasts as long as the roster, and later jobs may still change it.
    Result<JobPlan*> add(JobPlan plan);

    // Attaches briefly, unless an earlier job has asked the same.
    Result<std::vector<mpio::Geometry>> measure_disks(const JobPlan& plan);

private:
    Result<void> settle_addresses(JobPlan& plan);

    std::deque<JobPlan> plans_;
    std::vector<JobPlan*> concurrent_;
    std::map<std::pair<OptionValues, std::vector<std::string>>, std::vector<mpio::Geometry>>
        geometries_;
};

}  // namespace twinpath::fio
