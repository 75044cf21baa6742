twinpath_test(sim_test
  SOURCES
    claim_referee_test.cpp
    simulation_test.cpp
    workload_test.cpp
  USES twinpath_sim)
