twinpath_library(twinpath_initiator FOLDER initiator
  SOURCES
    discovery/controller_query.cpp
    discovery/discovery.cpp
    lun_scan.cpp
    lun_watch.cpp
    path.cpp
    scsi/commands.cpp
    scsi/lba_status.cpp
    scsi/lun_info.cpp
    scsi/reservations.cpp
    scsi/sense.cpp
    session.cpp
  USES twinpath_transport)
