add_library(twinpath_lab INTERFACE)
