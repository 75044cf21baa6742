pkg_check_modules(uring REQUIRED IMPORTED_TARGET GLOBAL liburing>=2.3)
find_package(Boost 1.74 REQUIRED)

twinpath_library(twinpath_transport FOLDER transport
  SOURCES
    io/address.cpp
    io/datagram_receiver.cpp
    io/epoll_backend.cpp
    io/event_loop.cpp
    io/events.cpp
    io/file_workers.cpp
    io/files.cpp
    io/io_backend.cpp
    io/io_operation.cpp
    io/log.cpp
    io/loop_thread.cpp
    io/mailbox.cpp
    io/page_buffer.cpp
    io/polled_datagrams.cpp
    io/result.cpp
    io/scheduler.cpp
    io/sim_scheduler.cpp
    io/spelling.cpp
    io/text.cpp
    io/units.cpp
    io/uring_backend.cpp
    io/uring_datagrams.cpp
    scsi/lba_status.cpp
    scsi/reservations.cpp
    scsi/sense.cpp
    srp/information_units.cpp
    srp/initiator_channel.cpp
    srp/login.cpp
    verbs/connection_query.cpp
    verbs/context.cpp
    verbs/descriptions.cpp
    verbs/device_tree.cpp
    verbs/dma.cpp
    verbs/memory_region.cpp
  USES Boost::headers fmt::fmt Threads::Threads
  PRIVATELY_USES PkgConfig::uring spdlog::spdlog)

add_subdirectory(ibverbs)
