twinpath_library(twinpath_verbs_tools FOLDER tools/lab/verbs
  SOURCES perf.cpp rping.cpp session.cpp
  USES twinpath_transport)
