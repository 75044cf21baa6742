twinpath_library(twinpath_initiator FOLDER initiator
  SOURCES
    discovery/controller_query.cpp
    discovery/discovery.cpp
    login_terms.cpp
    lun_scan.cpp
    lun_watch.cpp
    path.cpp
    scsi/commands.cpp
    scsi/lun_info.cpp
    session.cpp
    staged_data.cpp
  USES twinpath_transport)
