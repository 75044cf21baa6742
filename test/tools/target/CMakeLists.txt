twinpath_test(target_test
  SOURCES
    admission_test.cpp
    channel_test.cpp
    disk_test.cpp
    imitation_test.cpp
    lba_status_test.cpp
    login_test.cpp
    lun_access_test.cpp
    lun_stores_test.cpp
    raw_initiator.cpp
    shared_disk_test.cpp
    store_test.cpp
  USES twinpath_target_host twinpath_initiator)
