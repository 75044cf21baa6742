twinpath_test(initiator_test
  SOURCES
    discovery_test.cpp
    scsi_test.cpp
    session_test.cpp
  USES twinpath_test_stack)
