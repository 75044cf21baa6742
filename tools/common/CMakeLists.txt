twinpath_library(twinpath_common FOLDER tools/common
  SOURCES
    acceptor.cpp
    child_process.cpp
    config_file.cpp
    lingering.cpp
    memory_pressure.cpp
    parcel.cpp
    request_server.cpp
    service_manager.cpp
    shared_memory.cpp
    signal_watcher.cpp
    text_file.cpp
    unix_socket.cpp
  USES twinpath_transport)
