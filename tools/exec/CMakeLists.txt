# The process of `twinpath exec` itself. The HCAs are in the program's: see tools/preload.
twinpath_library(twinpath_exec FOLDER tools/exec
  SOURCES lent_hca.cpp supervisor.cpp trial.cpp
  USES twinpath_lab
  PRIVATELY_USES nlohmann_json::nlohmann_json)
