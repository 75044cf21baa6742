twinpath_library(twinpath_mpio FOLDER mpio
  SOURCES
    disk/block_device.cpp
    disk/disk.cpp
    disk/disk_io.cpp
    disk/fragment.cpp
    disk/membership.cpp
    disk/retry.cpp
    disk/selector.cpp
    fence/cache_watch.cpp
    fence/disk_fence.cpp
    fence/ledger.cpp
    fence/read_back.cpp
    fence/relogins.cpp
    fence/write_journal.cpp
    health/condition.cpp
    health/health.cpp
    multipath.cpp
    options.cpp
    reservations/claim.cpp
    reservations/claim_key.cpp
    reservations/registrar.cpp
    reservations/reservation_port.cpp
    reservations/reservations.cpp
  USES twinpath_initiator
  PRIVATELY_USES PkgConfig::isal)
