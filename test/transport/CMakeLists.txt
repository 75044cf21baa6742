twinpath_test(transport_test
  SOURCES
    io_test.cpp
  USES twinpath_transport)
