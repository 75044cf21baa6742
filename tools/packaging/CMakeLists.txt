# What `cmake --install` and `cpack` deliver, in two components: `program` and `library`.
if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

include(GNUInstallDirs)
include(program.cmake)
include(library.cmake)
include(debian.cmake)
