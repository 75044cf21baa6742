# What an attach exports, and how it hands that over.
twinpath_library(twinpath_daemon FOLDER tools/daemon
  SOURCES
    disk_drain.cpp
    front_ends.cpp
    wind_down.cpp
    write_claim.cpp
  USES twinpath_stack twinpath_export
  PRIVATELY_USES nlohmann_json::nlohmann_json)
