twinpath_test(target_test
  SOURCES
    disk_test.cpp
    shared_disk_test.cpp
    store_test.cpp
  USES twinpath_target twinpath_common)
