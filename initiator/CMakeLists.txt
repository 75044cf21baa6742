twinpath_library(twinpath_initiator FOLDER initiator
  SOURCES
    scsi/sense.cpp
  USES twinpath_transport)
