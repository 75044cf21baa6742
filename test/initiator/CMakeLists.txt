twinpath_test(initiator_test
  SOURCES
    bursting_target_test.cpp
    discovery_test.cpp
    scsi_test.cpp
    session_test.cpp
  USES twinpath_test_stack)
