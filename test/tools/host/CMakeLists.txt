twinpath_test(host_test
  SOURCES disk_choice_test.cpp
  USES twinpath_test_stack twinpath_initiator_host)
