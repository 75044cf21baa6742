pkg_check_modules(isal REQUIRED IMPORTED_TARGET GLOBAL libisal)

twinpath_library(twinpath_links FOLDER hca_emu
  SOURCES
    ../wire/crc32.cpp
    ../wire/icrc.cpp
    ../wire/ip_headers.cpp
    bundle.cpp
    capture_file.cpp
    faulty_link.cpp
    host_interface.cpp
    link_fault.cpp
    nat_witness.cpp
    packet_queue.cpp
    roce_link.cpp
    roce_sender.cpp
    roce_socket.cpp
    shm_link.cpp
    shm_ring.cpp
    shm_socket.cpp
    sim_link.cpp
  USES twinpath_transport
  PRIVATELY_USES PkgConfig::isal)
