twinpath_library(twinpath_sim FOLDER tools
  SOURCES
    cluster.cpp
    extent_model.cpp
    inspection.cpp
    judge.cpp
    saboteur.cpp
    settings.cpp
    sim_store.cpp
    simulation.cpp
    wire_audit.cpp
    workload.cpp
    world.cpp
  USES twinpath_mpio twinpath_target twinpath_hca_emu)
