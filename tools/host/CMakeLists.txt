find_package(nlohmann_json 3.11 REQUIRED GLOBAL)

# All that a program needs to use a disk itself, with no target and no front end.
twinpath_library(twinpath_initiator_host FOLDER tools
  SOURCES
    claimant.cpp
    control.cpp
    control_protocol.cpp
    directories.cpp
    disk_choice.cpp
    disk_finder.cpp
    event_requests.cpp
    file_ledger.cpp
    hca_set.cpp
    identity_lock.cpp
    initiator_host.cpp
    reserve_request.cpp
    route_follower.cpp
    routes.cpp
    socket_holder.cpp
    socket_table.cpp
    specs.cpp
    state_file.cpp
    status_json.cpp
    status_parts.cpp
    write_claim.cpp
  USES twinpath_mpio twinpath_hca_emu twinpath_common
  PRIVATELY_USES twinpath_ibverbs nlohmann_json::nlohmann_json)

twinpath_library(twinpath_host FOLDER tools
  SOURCES
    admission.cpp
    disk_drain.cpp
    file_reservations.cpp
    front_ends.cpp
    image_watcher.cpp
    known_images.cpp
    lun_files.cpp
    lun_roster.cpp
    lun_spec.cpp
    lun_stores.cpp
    target_host.cpp
    target_status_json.cpp
    wind_down.cpp
  USES twinpath_initiator_host twinpath_export twinpath_target
  PRIVATELY_USES nlohmann_json::nlohmann_json)
