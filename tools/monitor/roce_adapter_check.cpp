#include "tools/monitor/roce_adapter_check.hpp"

#include <fmt/core.h>

#include "transport/io/files.hpp"
#include "transport/io/text.hpp"

namespace twinpath::monitor {
namespace {

namespace fs = std::filesystem;

fs::directory_iterator entries_of(const fs::path& directory) {
    std::error_code absent;
    return {directory, absent};
}

std::string name_behind(const fs::path& link) {
    std::error_code absent;
    return printable(fs::read_symlink(link, absent).filename().string());
}

// GIDs name VLANs and bonds too, which the device's own list of interfaces does not.
bool has_roce_v2_gid_on(const fs::path& device, const std::string& interface) {
    for (const fs::directory_entry& port : entries_of(device / "ports")) {
        const fs::path attributes = port.path() / "gid_attrs";
        for (const fs::directory_entry& gid : entries_of(attributes / "ndevs")) {
            if (read_first_line(gid.path()) == interface &&
                read_first_line(attributes / "types" / gid.path().filename()) == "RoCE v2") {
                return true;
            }
        }
    }
    return false;
}

std::string way_to_free_the_port(const fs::path& device, const std::string& driver) {
    if (driver.empty()) {
        return "unload Soft-RoCE with 'rdma link delete " + printable(device.filename().string()) +
               "' and 'modprobe -r rdma_rxe'";
    }
    if (driver == "mlx5_core") {
        return fmt::format(
            "run 'devlink dev param set pci/{0} name enable_roce value false cmode driverinit' and "
            "'devlink dev reload pci/{0}'",
            name_behind(device / "device"));
    }
    return "turn RoCE off on the adapter";
}

}  // namespace

std::optional<Finding> check_roce_adapter(const std::string& interface, const fs::path& devices) {
    for (const fs::directory_entry& device : entries_of(devices)) {
        if (!has_roce_v2_gid_on(device, interface)) {
            continue;
        }
        const std::string driver = name_behind(device.path() / "device" / "driver");
        return Finding{
            "UDP port 4791 on " + printable(interface), Health::warning,
            fmt::format("the RDMA device {} ({}) keeps it, so an emulated HCA there hears nothing",
                        printable(device.path().filename().string()),
                        driver.empty() ? "Soft-RoCE" : driver),
            "use that device with --provider ibverbs, or " + way_to_free_the_port(device, driver)};
    }
    return std::nullopt;
}

}  // namespace twinpath::monitor
