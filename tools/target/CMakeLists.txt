twinpath_library(twinpath_target FOLDER tools/target
  SOURCES
    fault.cpp
    host_list.cpp
    scsi/cdb.cpp
    scsi/device_server.cpp
    scsi/dispatch.cpp
    scsi/fault_set.cpp
    scsi/inquiry.cpp
    scsi/it_nexus.cpp
    scsi/logical_unit.cpp
    scsi/port_groups.cpp
    scsi/reports.cpp
    scsi/reservations.cpp
    scsi/store_steps.cpp
    scsi/task.cpp
    srp/buffer_pool.cpp
    srp/channel.cpp
    srp/channel_queues.cpp
    srp/channel_tasks.cpp
    srp/data_transfer.cpp
    srp/login_gate.cpp
    srp/port.cpp
    srp/send_queue.cpp
    store/backing_file.cpp
    store/cut_watch.cpp
    store/device_discards.cpp
    store/file_store.cpp
    store/hole_search.cpp
    store/image_claim.cpp
    store/memory_store.cpp
    store/written_pages.cpp
    store/wwid.cpp
    target.cpp
  USES twinpath_transport)

add_subdirectory(host)
