#include "tools/stack/option_table.hpp"

#include <fmt/core.h>

#include "test/support/results.hpp"
#include "transport/io/files.hpp"

namespace twinpath::test {
namespace {

using NamesAndTexts = std::vector<std::pair<std::string, std::string>>;

Result<stack::Settings> settings_from(const NamesAndTexts& given) {
    std::vector<stack::OptionValue> values;
    for (const auto& [name, text] : given) {
        values.push_back({name, text, "<" + name + ">"});
    }
    stack::Settings settings;
    TWINPATH_TRY(settings.read(values));
    return settings;
}

TEST(OptionTable, EachOptionReachesItsOwnSetting) {
    const std::string id(32, 'a');
    const NamesAndTexts given{{"initiator-id", id},
                              {"path", "127.0.0.1,127.0.0.2"},
                              {"target-id", std::string(16, 'b')},
                              {"disk", "7"},
                              {"policy", "Failover"},
                              {"path-timeout", "1s"},
                              {"stall-timeout", "2s"},
                              {"no-path-timeout", "forever"},
                              {"command-timeout", "3s"},
                              {"failback", "4s"},
                              {"fence", "reset"},
                              {"packet-lifetime", "6s"},
                              {"queue-depth", "9"},
                              {"max-segment", "8K"},
                              {"read-only", ""},
                              {"disk-settings", "1,read-only"},
                              {"connect-timeout", "7s"},
                              {"mtu", "1024"},
                              {"max-iu", "2K"},
                              {"state-dir", "state"},
                              {"provider", "ibverbs"},
                              {"link", "roce"},
                              {"threads", "3"},
                              {"plain-roce", ""},
                              {"dscp", "26"},
                              {"capture", "a.pcap"},
                              {"log-level", "off"}};
    ASSERT_EQ(given.size(), stack::all_options().size());

    const stack::Settings settings = must(settings_from(given));
    const auto& [hcas, paths, multipath, state_directory] =
        std::tie(settings.initiator.hcas, settings.initiator.paths, settings.initiator.multipath,
                 settings.initiator.state_directory);
    EXPECT_EQ(paths.at(0).settings.initiator_id, must(srp::PortId::parse(id)));
    EXPECT_EQ(paths.at(0).target_id, must(srp::PortId::parse(std::string(32, 'b'))));
    EXPECT_EQ(settings.disk, "7");
    EXPECT_EQ(multipath.policy, mpio::Policy::failover);
    EXPECT_TRUE(multipath.path_timeout == 1s && multipath.stall_timeout == 2s);
    EXPECT_FALSE(multipath.no_path_timeout);
    EXPECT_TRUE(multipath.session.command_timeout == 3s && multipath.failback_delay == 4s);
    EXPECT_TRUE(multipath.packet_lifetime == 6s && settings.connect_timeout == 7s);
    EXPECT_EQ(multipath.fence, mpio::FenceMethod::reset);
    EXPECT_EQ(multipath.session.channel.queue_depth, 9U);
    EXPECT_EQ(multipath.session.max_segment, 8 * kKiB);
    EXPECT_TRUE(multipath.read_only);
    EXPECT_EQ(multipath.disks.at(0).name, "1");
    EXPECT_EQ(multipath.session.channel.max_mtu, verbs::Mtu::b1024);
    EXPECT_EQ(multipath.session.channel.max_iu, 2 * kKiB);
    EXPECT_EQ(state_directory, "state");
    EXPECT_EQ(hcas.provider, host::Provider::ibverbs);
    EXPECT_EQ(must(settings_from({{"link", "shm"}})).initiator.hcas.link, host::LinkKind::shm);
    EXPECT_EQ(hcas.threads, 3U);
    EXPECT_TRUE(hcas.plain_roce);
    EXPECT_EQ(hcas.dscp, 26U);
    EXPECT_EQ(hcas.capture_file, "a.pcap");
    EXPECT_EQ(settings.log_level, log::Level::off);
}

TEST(OptionTable, AnErrorNamesWhereTheValueCameFrom) {
    const auto refuses = [](const NamesAndTexts& given, const char* part) {
        return fails_with(settings_from(given), Errc::invalid_argument, part);
    };
    EXPECT_TRUE(refuses({{"path-timeout", "1ms"}}, "<path-timeout>: '1ms' is too short"));
    EXPECT_TRUE(refuses({{"link", "smh"}}, "choose roce or shm; did you mean 'shm'?"));
    EXPECT_TRUE(refuses({{"dscp", "64"}}, "63"));
    EXPECT_TRUE(refuses({{"queue_depth", "1"}}, "no such option; did you mean 'queue-depth'?"));
    EXPECT_TRUE(refuses({{"read-only", "maybe"}}, "<read-only>: 'maybe'"));
    EXPECT_TRUE(refuses({{"link", "shm"}, {"provider", "ibverbs"}}, "is for emulated HCAs"));
    EXPECT_TRUE(refuses({{"initiator-id", std::string(32, 'a')}}, "once for each path"));
    EXPECT_TRUE(refuses(NamesAndTexts(257, {"path", "127.0.0.1"}), "too many paths"));
}

TEST(OptionTable, TheManualListsIt) {
    std::string table = "|---|---|---|\n";
    for (const stack::Option& option : stack::all_options()) {
        std::string value;
        for (const char letter : option.value_name) {
            value += letter == '|' ? "\\|" : std::string(1, letter);
        }
        table += fmt::format("| `{}` | {} | {} |\n", option.name,
                             option.is_flag() ? "a flag" : "`" + value + "`", option.help);
    }
    const std::string page =
        must(read_file(TWINPATH_OPTIONS_PAGE, kMiB, "cannot read the page", ""));
    EXPECT_TRUE(page.ends_with(table)) << "docs/options.md should end with:\n" << table;
}

}  // namespace
}  // namespace twinpath::test
