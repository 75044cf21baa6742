# What an attach exports, and how it hands that over.
twinpath_library(twinpath_daemon FOLDER tools/daemon
  SOURCES
    daemon.cpp
    disk_drain.cpp
    estate.cpp
    export.cpp
    export_list.cpp
    export_spec.cpp
    hand_over.cpp
    nbd_front.cpp
    registry.cpp
    removal.cpp
    requests.cpp
    start_up.cpp
    wind_down.cpp
    wishes.cpp
    write_claim.cpp
  USES twinpath_stack twinpath_export
  PRIVATELY_USES nlohmann_json::nlohmann_json)
