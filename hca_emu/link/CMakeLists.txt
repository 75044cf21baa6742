twinpath_library(twinpath_links FOLDER hca_emu
  SOURCES
    faulty_link.cpp
    link_fault.cpp
    packet_queue.cpp
    sim_link.cpp
  USES twinpath_transport)
