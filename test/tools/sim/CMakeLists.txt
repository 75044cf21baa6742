twinpath_test(sim_test
  SOURCES
    simulation_test.cpp
    workload_test.cpp
  USES twinpath_sim)
