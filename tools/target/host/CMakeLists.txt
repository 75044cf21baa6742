# The target as a process: its LUNs, its state and whom it admits.
twinpath_library(twinpath_target_host FOLDER tools/target/host
  SOURCES
    admission.cpp
    file_reservations.cpp
    image_watcher.cpp
    inheritance.cpp
    known_images.cpp
    lun_files.cpp
    lun_roster.cpp
    lun_spec.cpp
    lun_stores.cpp
    memory_bequest.cpp
    target_host.cpp
    target_process.cpp
    target_status_json.cpp
  USES twinpath_target twinpath_host
  PRIVATELY_USES nlohmann_json::nlohmann_json)
