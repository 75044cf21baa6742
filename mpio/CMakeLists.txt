twinpath_library(twinpath_mpio FOLDER mpio
  SOURCES
    block_device.cpp
  USES twinpath_transport)
