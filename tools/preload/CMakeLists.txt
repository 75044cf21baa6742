# What `twinpath exec` preloads: the API of libibverbs and librdmacm, over emulated HCAs.
if(TWINPATH_SANITIZE)
  message(STATUS "Skipping the library of 'twinpath exec': other programs cannot load sanitized code")
  return()
endif()

add_library(twinpath-preload MODULE
  adapter.cpp
  cm/address_info.cpp
  cm/channel.cpp
  cm/cm_host.cpp
  cm/connection.cpp
  cm/datagram_lookup.cpp
  cm/endpoints.cpp
  cm/handshake.cpp
  cm/identifier.cpp
  cm/listener.cpp
  cm/place.cpp
  event_queue.cpp
  interfaces.cpp
  process.cpp
  returns.cpp
  shared_loop.cpp
  supervisor_link.cpp
  unsupported.cpp
  verbs/address_handle.cpp
  verbs/completion_queue.cpp
  verbs/context.cpp
  verbs/memory.cpp
  verbs/posting.cpp
  verbs/queries.cpp
  verbs/queue_pair.cpp
  verbs/shared_receive_queue.cpp
  verbs/transitions.cpp
  verbs/work_builder.cpp)
expose_folder(tools/preload own_headers)
target_include_directories(twinpath-preload PRIVATE ${own_headers})
target_link_libraries(twinpath-preload PRIVATE twinpath_host)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(twinpath-preload PRIVATE
  LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions LINKER:-z,defs)
set_target_properties(twinpath-preload PROPERTIES
  CXX_VISIBILITY_PRESET default  # exports.map hides all that is not the API
  CXX_EXTENSIONS ON              # the headers of rdma-core are GNU C
  LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(twinpath-preload PRIVATE -fno-semantic-interposition)
