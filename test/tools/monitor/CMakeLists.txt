# This joins the program of tools/common, as each test program costs seconds to link.
target_sources(common_test PRIVATE monitor_test.cpp roce_adapter_check_test.cpp)
target_link_libraries(common_test PRIVATE twinpath_monitor twinpath_mpio)
