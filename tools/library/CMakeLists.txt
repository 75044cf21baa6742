# What outside programs link: twinpath::verbs and twinpath::disk.

add_library(twinpath_verbs INTERFACE)
target_include_directories(twinpath_verbs INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(twinpath_verbs INTERFACE twinpath_hca_emu twinpath_ibverbs)

add_library(twinpath_disk STATIC blocking_disk.cpp disk.cpp)
target_include_directories(twinpath_disk PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(twinpath_disk PUBLIC twinpath_mpio PRIVATE twinpath_stack)

foreach(name disk verbs)
  add_library(twinpath::${name} ALIAS twinpath_${name})
  set_target_properties(twinpath_${name} PROPERTIES EXPORT_NAME ${name})
endforeach()
