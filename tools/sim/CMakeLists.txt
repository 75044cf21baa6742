add_library(twinpath_sim INTERFACE)
