find_package(Boost 1.74 REQUIRED COMPONENTS program_options)

# The options that the program and the fio engine share.
twinpath_library(twinpath_options FOLDER tools/options
  SOURCES
    arguments.cpp
    configuration.cpp
    export_option_table.cpp
    export_options.cpp
    foreground.cpp
    initiator_options.cpp
  USES twinpath_daemon twinpath_target_host
  PRIVATELY_USES Boost::program_options)
