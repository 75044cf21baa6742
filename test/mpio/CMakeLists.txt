twinpath_test(mpio_test
  SOURCES
    fencing_test.cpp
    property_test.cpp
  USES twinpath_test_stack twinpath_export)
