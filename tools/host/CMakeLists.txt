find_package(nlohmann_json 3.11 REQUIRED GLOBAL)

twinpath_library(twinpath_host FOLDER tools
  SOURCES
    control.cpp
    directories.cpp
    file_ledger.cpp
    front_ends.cpp
    hca_set.cpp
    initiator_host.cpp
    reserve_request.cpp
    specs.cpp
    status_json.cpp
    target_host.cpp
  USES twinpath_mpio twinpath_hca_emu twinpath_export twinpath_target
  PRIVATELY_USES twinpath_ibverbs nlohmann_json::nlohmann_json)
