twinpath_test(hca_emu_test
  SOURCES
    connection_test.cpp
    hardware_peer_test.cpp
    loopback_test.cpp
    memory_test.cpp
    objects_test.cpp
    scripted_peer_test.cpp
    testbed.cpp
    transfer_test.cpp
    window_test.cpp
  USES twinpath_hca_emu)

twinpath_test(hca_emu_allocation_test
  SOURCES
    allocation_test.cpp
    testbed.cpp
  USES twinpath_hca_emu)
