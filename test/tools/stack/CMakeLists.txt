twinpath_test(stack_test
  SOURCES disk_choice_test.cpp event_history_test.cpp option_table_test.cpp sliced_replies_test.cpp
  USES twinpath_test_stack twinpath_stack nlohmann_json::nlohmann_json)
target_compile_definitions(stack_test PRIVATE
  TWINPATH_OPTIONS_PAGE="${PROJECT_SOURCE_DIR}/docs/options.md")
