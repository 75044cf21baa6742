twinpath_library(twinpath_common FOLDER tools
  SOURCES
    child_process.cpp
    unix_socket.cpp
  USES twinpath_transport)
