twinpath_test(lab_test
  SOURCES checker_test.cpp fault_test.cpp report_test.cpp scenario_test.cpp
  USES twinpath_lab twinpath_test_stack)
