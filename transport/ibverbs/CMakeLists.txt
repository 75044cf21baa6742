pkg_check_modules(rdma REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm)

twinpath_library(twinpath_ibverbs FOLDER transport
  SOURCES
    cm_endpoint.cpp
    completion_queue.cpp
    connection.cpp
    context.cpp
    device.cpp
    memory.cpp
    queue_pair.cpp
    shared_receive_queue.cpp
    work_requests.cpp
    work_table.cpp
  USES twinpath_transport
  PRIVATELY_USES PkgConfig::rdma)
