twinpath_library(twinpath_monitor FOLDER tools/monitor
  SOURCES
    event_text.cpp
    lines.cpp
    machine_checks.cpp
    metrics.cpp
    metrics_server.cpp
    roce_adapter_check.cpp
    screen.cpp
    status_text.cpp
    top.cpp
  USES twinpath_common
  PRIVATELY_USES nlohmann_json::nlohmann_json)
