add_subdirectory(link)

twinpath_library(twinpath_hca_emu FOLDER hca_emu
  SOURCES
    cm/connection_manager.cpp
    cm/datagram_directory.cpp
    cm/exchange.cpp
    cm/handles.cpp
    cm/messages.cpp
    completion_queue.cpp
    context.cpp
    counters.cpp
    datagram_service.cpp
    engine.cpp
    hca.cpp
    identity.cpp
    limits.cpp
    management.cpp
    memory/iommu.cpp
    memory/memory_view.cpp
    memory/regions.cpp
    memory/windows.cpp
    port.cpp
    queue_pair.cpp
    rc/congestion.cpp
    rc/flow_control.cpp
    rc/gap_reporter.cpp
    rc/requester.cpp
    rc/responder.cpp
    receive_queue.cpp
    resource.cpp
    wire/packet.cpp
    work_queues.cpp
  USES twinpath_links)
