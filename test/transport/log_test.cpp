#include "transport/io/log.hpp"

#include <sys/mman.h>

#include <thread>

#include "test/support/results.hpp"
#include "transport/io/events.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::test {
namespace {

// Gives what `body` has logged.
std::string log_of(const std::function<void()>& body) {
    const FileDescriptor real(dup(STDERR_FILENO));
    const FileDescriptor file(memfd_create("log", MFD_CLOEXEC));
    dup2(file.get(), STDERR_FILENO);
    log::configure("test", log::Level::info);
    body();
    log::configure("test", log::Level::off);
    dup2(real.get(), STDERR_FILENO);
    std::string text(lseek(file.get(), 0, SEEK_END), '\0');
    EXPECT_EQ(pread(file.get(), text.data(), text.size(), 0), std::ssize(text));
    return text;
}

TEST(Log, AFloodIsCountedAndHidesNoOtherLevel) {
    constexpr int kFlood = 5000;
    const std::string text = log_of([] {
        log::debug("too fine");
        for (int line = 0; line < kFlood; ++line) {
            log::info("noise");
        }
        log::error("what matters");
        std::this_thread::sleep_for(110ms);
        log::info("calm");
    });
    EXPECT_LT(std::ranges::count(text, '\n'), kFlood / 2);
    EXPECT_THAT(text, testing::HasSubstr("test error: what matters\n"));
    EXPECT_THAT(text, testing::HasSubstr(" earlier lines dropped)\n"));
    EXPECT_THAT(text, testing::Not(testing::HasSubstr("too fine")));
}

TEST(Events, AFloodOfOneKindPushesOutNoOther) {
    const std::vector<events::Event> earlier = events::since(0);
    const uint64_t start = earlier.empty() ? 0 : earlier.back().sequence;
    events::record(events::Kind::path_failed, {"hca0"}, "gone\x1b");
    for (size_t index = 0; index < 2 * events::kKeptOfEachKind; ++index) {
        events::record(events::Kind::path_suspect, {}, "silent");
    }
    const std::vector<events::Event> kept = events::since(start);
    ASSERT_EQ(kept.size(), 1 + events::kKeptOfEachKind);
    EXPECT_EQ(kept.front().message, "gone\\x1b");
    EXPECT_EQ(kept.back().sequence, start + 1 + 2 * events::kKeptOfEachKind);
    EXPECT_EQ(events::since(kept.back().sequence - 1).size(), 1U);
}

}  // namespace
}  // namespace twinpath::test
