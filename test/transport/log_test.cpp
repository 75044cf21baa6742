#include "transport/io/log.hpp"

#include <sys/mman.h>

#include <thread>

#include "test/support/results.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/time.hpp"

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

}  // namespace
}  // namespace twinpath::test
