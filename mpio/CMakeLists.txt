twinpath_library(twinpath_mpio FOLDER mpio
  SOURCES
    block_device.cpp
    cache_watch.cpp
    claim.cpp
    claim_key.cpp
    condition.cpp
    disk.cpp
    disk_fence.cpp
    disk_io.cpp
    fragment.cpp
    health.cpp
    ledger.cpp
    membership.cpp
    multipath.cpp
    options.cpp
    read_back.cpp
    registrar.cpp
    relogins.cpp
    reservation_port.cpp
    reservations.cpp
    retry.cpp
    selector.cpp
    write_journal.cpp
  USES twinpath_initiator
  PRIVATELY_USES PkgConfig::isal)
