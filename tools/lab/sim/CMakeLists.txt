twinpath_library(twinpath_sim FOLDER tools/lab/sim
  SOURCES
    claim_referee.cpp
    cluster.cpp
    contender.cpp
    contest.cpp
    extent_model.cpp
    inspection.cpp
    judge.cpp
    last_round.cpp
    saboteur.cpp
    settings.cpp
    sim_store.cpp
    simulation.cpp
    wire_audit.cpp
    workload.cpp
    world.cpp
  USES twinpath_mpio twinpath_target twinpath_hca_emu)
