twinpath_test(stack_test
  SOURCES disk_choice_test.cpp event_history_test.cpp
  USES twinpath_test_stack twinpath_stack)
