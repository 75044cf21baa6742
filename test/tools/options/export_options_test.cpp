#include "tools/options/export_options.hpp"

#include <filesystem>
#include <fstream>

#include "test/support/results.hpp"
#include "test/tools/common/workspace.hpp"
#include "tools/options/configuration.hpp"
#include "tools/options/initiator_options.hpp"

namespace twinpath::test {
namespace {

using daemon::ExportSpec;
using Words = std::vector<std::string>;

class ExportOptions : public Workspace {
protected:
    Result<cli::Arguments> parse(const std::string& file, Words words = {}) {
        const std::string name = path("a.conf");
        std::ofstream(name) << file;
        words.insert(words.end(), {"--config", name});
        return command_.parse(words);
    }

    Result<std::vector<ExportSpec>> listed(const std::string& file, const Words& words = {}) {
        const Result<cli::Arguments> arguments = parse(file, words);
        TWINPATH_TRY(arguments);
        return cli::read_listed_exports(*arguments);
    }

    testing::AssertionResult refuses(const std::string& file, const char* part,
                                     const Words& words = {}) {
        return fails_with(listed(file, words), Errc::invalid_argument, part);
    }

    cli::Command command_{.name = "attach",
                          .options = cli::export_spec_options() + cli::tuning_options() +
                                     cli::Options{cli::config_option()}};
};

constexpr const char* kThreeExports = R"(block-driver = fuse
[disk 0]
mount = "/mnt/my data #1/"
mount-options = noatime,discard
mkfs = XFS
policy = failover
[disk 1]
read-only
[disk 02]
block
block-driver = ublk
shared = yes
[disk 600140500000ABCD]
file = /srv/./link/../a,b.img
)";

TEST_F(ExportOptions, EachSectionWithExportKeysIsAnExport) {
    using enum exports::BlockDriver;
    const std::vector<ExportSpec> expected{
        {.disk = "0",
         .mount_dir = "/mnt/my data #1",
         .mkfs = "xfs",
         .mount_options = "noatime,discard",
         .block_driver = fuse},
        {.disk = "2", .block = true, .is_shared = true, .block_driver = ublk},
        {.disk = "600140500000abcd", .file = "/srv/link/../a,b.img", .block_driver = fuse}};
    EXPECT_EQ(must(listed(kThreeExports)), expected);

    const std::string printed = cli::configuration_text(command_, must(parse(kThreeExports)));
    EXPECT_EQ(must(listed(printed)), expected);
    EXPECT_EQ(cli::configuration_text(command_, must(parse(printed))), printed);
}

TEST_F(ExportOptions, TheCommandLineWins) {
    EXPECT_THAT(must(listed(kThreeExports, {"--block"})), testing::IsEmpty());
    EXPECT_EQ(must(listed(kThreeExports, {"--block-driver", "auto"})).at(1).block_driver,
              exports::BlockDriver::automatic);
}

TEST_F(ExportOptions, PathsStartFromTheWorkingDirectory) {
    EXPECT_EQ(must(cli::read_export_spec(must(parse("", {"--file", "./a"})))).file,
              std::filesystem::current_path() / "a");
}

TEST_F(ExportOptions, RefusesKeysThatDoNotGoTogether) {
    EXPECT_TRUE(refuses("", "--block does not go with --file", {"--file", "a", "--block"}));
    EXPECT_TRUE(refuses("", "--mount-options goes with --mount DIR", {"--mount-options", "ro"}));
    EXPECT_TRUE(refuses("", "--take-over goes with --block", {"--take-over"}));
    EXPECT_TRUE(refuses("[disk 0]\nmkfs = xfs", "a.conf, line 2: mkfs goes with mount DIR"));
    EXPECT_TRUE(refuses("[disk 0]\nblock-driver = fuse", "line 2: block-driver goes with"));
    EXPECT_TRUE(refuses("[disk 0]\nmount = /a\nmkfs = fat", "line 3: mkfs: 'fat'"));
    EXPECT_TRUE(refuses("[disk 0]\nmount = /a\nmkfs = xfs\nread-only", "line 3: mkfs cannot"));
    EXPECT_TRUE(refuses("[disk 0]\nblock\ntake-over", "line 3: take-over cannot be set in a file"));
    EXPECT_TRUE(refuses("[disk 0]\nblock\noverwrite", "line 3: overwrite cannot be set in a file"));
}

TEST_F(ExportOptions, RefusesWhatIsListedTwice) {
    EXPECT_TRUE(
        refuses("[disk 0]\nblock\n[disk 00]\nfile = /a", "line 3: disk: '0' is in another"));
    EXPECT_TRUE(refuses("[disk 0]\nmount = /a\n[disk 1]\nmount = /a/", "line 4: mount: '/a'"));
    EXPECT_TRUE(refuses("[disk 0]\nfile = /a\n[disk 1]\nfile = //a", "line 4: file: '/a'"));
    EXPECT_TRUE(refuses("disk = 1\nblock\n[disk 1]\nblock", "line 3: disk: '1'"));
}

}  // namespace
}  // namespace twinpath::test
