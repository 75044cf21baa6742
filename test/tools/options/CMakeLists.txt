twinpath_test(options_test
  SOURCES export_options_test.cpp
  USES twinpath_options)
