# What the processes of both ends need: HCAs, directories and the control socket.
twinpath_library(twinpath_host FOLDER tools/host
  SOURCES
    control.cpp
    control_protocol.cpp
    directories.cpp
    event_history.cpp
    event_requests.cpp
    hca_set.cpp
    lending.cpp
    reexec.cpp
    restart_requests.cpp
    settings.cpp
    sliced_replies.cpp
    socket_holder.cpp
    socket_table.cpp
    status_parts.cpp
    value_parsers.cpp
  USES twinpath_hca_emu twinpath_common
  PRIVATELY_USES twinpath_ibverbs nlohmann_json::nlohmann_json)
