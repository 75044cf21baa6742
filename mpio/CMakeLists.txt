twinpath_library(twinpath_mpio FOLDER mpio
  SOURCES
    block_device.cpp
    condition.cpp
    disk.cpp
    disk_fence.cpp
    disk_io.cpp
    fragment.cpp
    health.cpp
    ledger.cpp
    multipath.cpp
    options.cpp
    registrar.cpp
    relogins.cpp
    reservation_port.cpp
    reservations.cpp
    retry.cpp
    selector.cpp
  USES twinpath_initiator)
