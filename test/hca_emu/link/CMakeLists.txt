twinpath_test(link_test
  SOURCES
    bundle_test.cpp
    crc_test.cpp
    icrc_test.cpp
    link_fault_test.cpp
    link_support.cpp
    roce_link_test.cpp
    roce_wire_test.cpp
    shm_link_test.cpp
    shm_peer_test.cpp
    sim_link_test.cpp
  USES twinpath_links)
