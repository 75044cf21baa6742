twinpath_test(mpio_test
  SOURCES
    block_status_test.cpp
    cache_clients_test.cpp
    claim_test.cpp
    durability_test.cpp
    failover_test.cpp
    fencing_test.cpp
    io_test.cpp
    ledger_test.cpp
    lun_watch_test.cpp
    membership_test.cpp
    reservations_test.cpp
    retry_test.cpp
    sense_test.cpp
    succession_test.cpp
    write_journal_test.cpp
  USES twinpath_test_stack twinpath_export)
