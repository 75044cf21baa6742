# test/package/run builds this as an outside project. It is a target here so that it is linted.
add_executable(outside_program EXCLUDE_FROM_ALL outside/main.cpp)
target_link_libraries(outside_program PRIVATE twinpath::disk twinpath::verbs)
