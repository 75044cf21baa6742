pkg_check_modules(nbd REQUIRED IMPORTED_TARGET libnbd)

twinpath_test(export_test
  SOURCES
    data_search_test.cpp
    exported_disk_test.cpp
    fake_device.cpp
    kernel_disk_test.cpp
    kernel_stop_test.cpp
    kernel_succession_test.cpp
    main.cpp
    nbd_clients_test.cpp
    nbd_wire_test.cpp
    udev_properties_test.cpp
  USES twinpath_export PkgConfig::nbd)
