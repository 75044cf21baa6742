# Builds the example of docs/verbs.md from its very text. test/system runs it.
set(manual ${PROJECT_SOURCE_DIR}/docs/verbs.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
file(READ ${manual} text)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${text}")
set(example "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT manual_example.cpp CONTENT "@example@" @ONLY)

add_executable(verbs_manual_example ${CMAKE_CURRENT_BINARY_DIR}/manual_example.cpp)
target_link_libraries(verbs_manual_example PRIVATE twinpath_hca_emu)
