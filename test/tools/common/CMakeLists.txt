twinpath_test(common_test
  SOURCES
    child_process_test.cpp
    unix_socket_test.cpp
  USES twinpath_common)
