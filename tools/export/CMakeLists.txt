twinpath_library(twinpath_export FOLDER tools
  SOURCES
    exported_disk.cpp
  USES twinpath_common twinpath_mpio)
