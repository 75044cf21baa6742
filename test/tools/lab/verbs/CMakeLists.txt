twinpath_test(verbs_tools_test
  SOURCES verbs_tools_test.cpp
  USES twinpath_verbs_tools twinpath_verbs_fixture)
