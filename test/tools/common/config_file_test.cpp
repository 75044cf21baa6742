#include "tools/common/config_file.hpp"

#include "test/support/results.hpp"

namespace twinpath::test {
namespace {

using namespace std::string_literals;
using tools::ConfigFile;

std::string summary_of(std::string_view bytes) {
    const auto list = [](const std::vector<tools::ConfigEntry>& entries) {
        std::string text;
        for (const tools::ConfigEntry& entry : entries) {
            text += std::to_string(entry.line) + ":" + entry.key + "<" + entry.value.value_or("-") +
                    ">";
        }
        return text;
    };
    const ConfigFile file = must(ConfigFile::parse(bytes));
    std::string text = list(file.entries);
    for (const tools::ConfigSection& section : file.sections) {
        text += "[" + section.kind + "<" + section.name + ">]" + list(section.entries);
    }
    return text;
}

TEST(ConfigFile, SpellingMakesNoDifference) {
    for (const char* text : {"max-iu = 4K\n[lun A b]\nread-only\n",
                             "\xef\xbb\xbfMAX_IU=4K\r\n[ LUN  \"A b\" ]\r\nRead-Only",
                             "\t--max-iu\xc2\xa0=\t'4K'  # large\r[lun A b] # first\r read_only \r",
                             "Max IU = \xe2\x80\x9c"
                             "4K\xe2\x80\x9d\n[lun\tA b]\nread-only\n; end"}) {
        EXPECT_EQ(summary_of(text), "1:max-iu<4K>[lun<A b>]3:read-only<->") << text;
    }
}

TEST(ConfigFile, ReadsUtf16) {
    EXPECT_EQ(summary_of("\xff\xfe"
                         "a\0=\0\xe9\0\xac\x20\x3d\xd8\xbe\xdc"s),
              "1:a<é€💾>");
    EXPECT_EQ(summary_of("\xfe\xff\0a\0=\0b"s), "1:a<b>");
    // Half of a surrogate pair, and a byte that a shell has appended.
    EXPECT_EQ(summary_of("\xfe\xff\0#\xd8\x3d\0\n\0a\0=\0b\n"s), "2:a<b>");
}

TEST(ConfigFile, KeepsEverySectionAndKeyInOrder) {
    const std::string name(200, 'n');
    EXPECT_EQ(summary_of("[lun m]\n[lun m]\na = 1\na = 2\n[lun " + name + "]\n[lun '[x] #1'] # y]"),
              "[lun<m>][lun<m>]3:a<1>4:a<2>[lun<" + name + ">][lun<[x] #1>]");
}

TEST(ConfigFile, ValuesKeepWhatIsNotAComment) {
    EXPECT_EQ(summary_of("a = x#y; z=1"), "1:a<x#y; z=1>");
    EXPECT_EQ(summary_of("a = echo \"x # y\" 'z' # c"), "1:a<echo \"x # y\" 'z'>");
    EXPECT_EQ(summary_of("a = \"x\" \"y\""), "1:a<\"x\" \"y\">");
    EXPECT_EQ(summary_of("a = bob's # ann's"), "1:a<bob's>");
}

TEST(ConfigFile, ErrorsNameTheLine) {
    const auto refuses = [](const std::string& text, const char* part) {
        return fails_with(ConfigFile::parse(text), Errc::invalid_argument, part);
    };
    EXPECT_TRUE(refuses("\r\n\r\npolicy: failover", "line 3: 'policy: failover' is not a setting"));
    EXPECT_TRUE(refuses("= 1", "line 1"));
    EXPECT_TRUE(refuses("a = 1\n[", "line 2: '[' is not a heading"));
    EXPECT_TRUE(refuses("nbd = a ; b", "start a comment with #"));
    EXPECT_TRUE(refuses("a = b\0"s, "not text"));
    EXPECT_TRUE(refuses(std::string(9000, 'a'), "too long"));
}

}  // namespace
}  // namespace twinpath::test
