twinpath_library(twinpath_mpio FOLDER mpio
  SOURCES
    disk/backlog.cpp
    disk/block_device.cpp
    disk/completions.cpp
    disk/disk.cpp
    disk/dispatcher.cpp
    disk/fragment.cpp
    disk/membership.cpp
    disk/outcome_handler.cpp
    disk/path_roster.cpp
    disk/port_poll.cpp
    disk/retry.cpp
    disk/selector.cpp
    fence/cache_watch.cpp
    fence/disk_fence.cpp
    fence/disk_ledger.cpp
    fence/drain_checks.cpp
    fence/drains.cpp
    fence/ledger.cpp
    fence/read_back.cpp
    fence/relogins.cpp
    fence/write_journal.cpp
    health/condition.cpp
    health/health.cpp
    health/silence_judge.cpp
    multipath.cpp
    options.cpp
    reservations/claim.cpp
    reservations/claim_key.cpp
    reservations/registrar.cpp
    reservations/reservation_port.cpp
    reservations/reservations.cpp
  USES twinpath_initiator
  PRIVATELY_USES PkgConfig::isal)
