#pragma once

#include "tools/target/scsi/task.hpp"

// How a block command becomes a series of store requests.
namespace twinpath::target {

// Looks at the data-out of a task before its first step.
Outcome prepare_steps(Task& task, const Geometry& geometry);

// Fills in the task's store request with a step, counted from 0. False if there are no more.
bool load_step(Task& task, uint32_t step, const Geometry& geometry);

Outcome outcome_of_failure(StoreOperation operation, StoreResult result);

bool is_all_zeros(ConstBytes bytes);

}  // namespace twinpath::target
