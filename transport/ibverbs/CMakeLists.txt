pkg_check_modules(rdma REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm)

twinpath_library(twinpath_ibverbs FOLDER transport
  SOURCES
    attachment.cpp
    chunk_pool.cpp
    cm_endpoint.cpp
    completion_queue.cpp
    connection.cpp
    context.cpp
    device.cpp
    listener.cpp
    locked_memory.cpp
    memory.cpp
    protection_domain.cpp
    queue_pair.cpp
    shared_receive_queue.cpp
    staging.cpp
    window_set.cpp
    work_requests.cpp
    work_table.cpp
  USES twinpath_transport
  PRIVATELY_USES PkgConfig::rdma)
