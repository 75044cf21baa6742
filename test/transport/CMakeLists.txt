twinpath_test(transport_test
  SOURCES
    event_loop_test.cpp
    io_test.cpp
    log_test.cpp
    srp_test.cpp
    units_test.cpp
  USES twinpath_transport PkgConfig::uring)
