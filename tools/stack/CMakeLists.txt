# All that a program needs to use a disk itself, with no front end.
twinpath_library(twinpath_stack FOLDER tools/stack
  SOURCES
    claimant.cpp
    disk_choice.cpp
    disk_finder.cpp
    file_ledger.cpp
    identity_lock.cpp
    initiator_host.cpp
    option_table.cpp
    reserve_request.cpp
    route_follower.cpp
    routes.cpp
    specs.cpp
    state_file.cpp
    status_json.cpp
    survey_client.cpp
    surveys.cpp
  USES twinpath_mpio twinpath_host
  PRIVATELY_USES nlohmann_json::nlohmann_json)
