set(TWINPATH_FIO_SOURCE ${PROJECT_SOURCE_DIR}/.cache/fio CACHE PATH
    "fio's source tree after ./configure, for its headers")

# A glob, so that the next build notices when the headers have been fetched.
file(GLOB fio_configuration CONFIGURE_DEPENDS ${TWINPATH_FIO_SOURCE}/config-host.h)
if(NOT fio_configuration)
  message(STATUS "Skipping the fio engine: there are no fio headers; run tools/fio/fetch-headers")
  return()
endif()
if(TWINPATH_SANITIZE)
  message(STATUS "Skipping the fio engine: fio cannot load sanitized code")
  return()
endif()

# engine.cpp comes last, since in a unity build fio's macros reach whatever follows it.
add_library(twinpath-fio MODULE
  job.cpp own_stack.cpp roster.cpp settings.cpp shared_stack.cpp stack.cpp engine.cpp)
target_link_libraries(twinpath-fio PRIVATE twinpath_options)
expose_folder(tools/fio own_headers)
target_include_directories(twinpath-fio PRIVATE ${own_headers})
target_include_directories(twinpath-fio SYSTEM PRIVATE ${TWINPATH_FIO_SOURCE})
# fio unloads an engine whenever a job ends, but the roster of jobs has to last.
target_link_options(twinpath-fio PRIVATE LINKER:-z,nodelete)
set_target_properties(twinpath-fio PROPERTIES
  CXX_EXTENSIONS ON  # fio's headers are GNU C
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
