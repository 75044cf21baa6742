twinpath_test(transport_test
  SOURCES
    io_test.cpp
    srp_test.cpp
  USES twinpath_transport)
