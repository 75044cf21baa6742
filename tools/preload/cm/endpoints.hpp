#pragma once

#include <rdma/rdma_cma.h>

// The queues that RDMA-CM makes for an ID. All this uses only the API, so none is for a turn.
namespace twinpath::preload {

// Takes the ID's queue pair to RTS, with the depths of READs in `own` or else the peer's. Returns
// 0, or -1 with errno.
int start_queue_pair(rdma_cm_id* id, const rdma_conn_param* own = nullptr);
// If it has one.
void stop_queue_pair(rdma_cm_id* id);

}  // namespace twinpath::preload
