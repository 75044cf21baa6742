twinpath_test(common_test
  SOURCES
    child_process_test.cpp
    config_file_test.cpp
    request_server_test.cpp
    unix_socket_test.cpp
  USES twinpath_common)
