#include "tools/monitor/roce_adapter_check.hpp"

#include <fstream>

#include "test/tools/common/workspace.hpp"

namespace twinpath::test {
namespace {

// The directory stands for /sys/class/infiniband.
class RoceAdapters : public Workspace {
protected:
    void add_device(const std::string& name, const std::string& driver) {
        const std::filesystem::path function = path("." + name + "/0000:3b:00.0");
        std::filesystem::create_directories(function);
        std::filesystem::create_directories(path(name));
        std::filesystem::create_symlink("../drivers/" + driver, function / "driver");
        std::filesystem::create_symlink(function, path(name + "/device"));
    }

    void add_gid(const std::string& device, const std::string& interface, const std::string& type) {
        const std::string index = std::to_string(gids_++);
        for (const auto& [attribute, value] : {std::pair{"ndevs", interface}, {"types", type}}) {
            const std::filesystem::path folder = path(device + "/ports/1/gid_attrs/" + attribute);
            std::filesystem::create_directories(folder);
            std::ofstream(folder / index) << value << '\n';
        }
    }

    std::optional<monitor::Finding> check(const std::string& interface) const {
        return monitor::check_roce_adapter(interface, directory);
    }

private:
    int gids_ = 0;
};

TEST_F(RoceAdapters, AConnectXIsNamedWithTheCommandsThatFreeThePort) {
    add_device("mlx5_0", "mlx5_core");
    add_gid("mlx5_0", "ens1.100", "IB/RoCE v1");
    add_gid("mlx5_0", "ens1.100", "RoCE v2");
    const monitor::Finding finding = check("ens1.100").value();
    EXPECT_EQ(finding.health, monitor::Health::warning);
    EXPECT_THAT(finding.detail, testing::HasSubstr("mlx5_0 (mlx5_core) keeps it"));
    EXPECT_THAT(finding.advice,
                testing::HasSubstr("devlink dev param set pci/0000:3b:00.0 name enable_roce"));
}

TEST_F(RoceAdapters, OnlyRoceV2OnThatInterfaceCounts) {
    add_device("bnxt_re0", "bnxt_en");
    add_gid("bnxt_re0", "eth0", "IB/RoCE v1");
    add_gid("bnxt_re0", "eth1", "RoCE v2");
    EXPECT_FALSE(check("eth0"));
    EXPECT_THAT(check("eth1").value().advice, testing::HasSubstr("turn RoCE off"));
    EXPECT_FALSE(monitor::check_roce_adapter("eth1", path("no RDMA")));
}

}  // namespace
}  // namespace twinpath::test
