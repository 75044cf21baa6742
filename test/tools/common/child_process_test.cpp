#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <thread>

#include "test/tools/common/workspace.hpp"

namespace twinpath::test {
namespace {

using tools::ChildProcess;

class Child : public Workspace {
protected:
    // A pipe's reader sees its end only when every process that has the writer has gone.
    Child() {
        std::array<int, 2> ends{};
        EXPECT_EQ(pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK), 0);
        reader = FileDescriptor(ends[0]);
        writer = FileDescriptor(ends[1]);
    }

    ssize_t read_pipe() const {
        char byte = 0;
        return read(reader.get(), &byte, 1);
    }

    FileDescriptor reader;
    FileDescriptor writer;
};

TEST_F(Child, StatusIsAsAShellGivesIt) {
    EXPECT_EQ(run(shell("exit 7")).status, 7);
    EXPECT_EQ(run(shell("kill -TERM $$")).status, 128 + SIGTERM);
}

TEST_F(Child, ArgumentsPassThroughNoShell) {
    EXPECT_EQ(run({.argv = {"echo", "$HOME; *"}}).output, "$HOME; *\n");
}

TEST_F(Child, EnvironmentIsAddedAndReplaced) {
    EXPECT_EQ(
        run({.argv = {"printenv", "PATH", "NEW"}, .environment = {"PATH=/x", "NEW=a=b"}}).output,
        "/x\na=b\n");
}

TEST_F(Child, ReadsTheGivenInput) {
    ASSERT_EQ(write(writer.get(), "text", 4), 4);
    writer.close();
    EXPECT_EQ(run({.argv = {"cat"}, .stdin_fd = reader.get()}).output, "text");
}

TEST_F(Child, StartsWithNoSignalBlockedOrIgnoredOnOurAccount) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_BLOCK, &blocked, nullptr);

    EXPECT_EQ(run({.argv = {"grep", "SigBlk", "/proc/self/status"}}).output,
              "SigBlk:\t0000000000000000\n");
    for (const int signal : {SIGPIPE, SIGXFSZ}) {
        const auto handler = std::signal(signal, SIG_IGN);
        EXPECT_EQ(run(shell("ulimit -c 0; kill -" + std::to_string(signal) + " $$")).status,
                  128 + signal);
        std::signal(signal, handler);
    }

    sigprocmask(SIG_UNBLOCK, &blocked, nullptr);
}

TEST_F(Child, ProgramThatCannotRunIsAPlainError) {
    const auto spawn = [&](const std::string& program) {
        return ChildProcess::spawn(*loop, {.argv = {program}}, [](int) { ADD_FAILURE(); });
    };
    EXPECT_TRUE(fails_with(spawn("twinpath-absent"), Errc::not_found, "'twinpath-absent'"));
    EXPECT_TRUE(fails_with(spawn(path("absent")), Errc::not_found, "No such file"));
    EXPECT_TRUE(fails_with(spawn(directory), Errc::permission_denied, "cannot run"));
}

TEST_F(Child, DestructorKillsTheWholeGroupAndReaps) {
    tools::SpawnOptions options = shell("sleep 100 & echo; wait");
    options.stdout_fd = writer.get();
    auto child = must(ChildProcess::spawn(*loop, options, [](int) { ADD_FAILURE(); }));
    const pid_t pid = child->pid();
    writer.close();
    wait_until([&] { return read_pipe() == 1; });

    child.reset();

    EXPECT_EQ(kill(pid, 0), -1);
    wait_until([&] { return read_pipe() == 0; });
}

TEST_F(Child, HandlerMayDestroyASignalledChild) {
    int status = 0;
    std::unique_ptr<ChildProcess> child;
    child = must(ChildProcess::spawn(*loop, {.argv = {"sleep", "100"}}, [&](int result) {
        child.reset();
        status = result;
    }));
    child->send_signal(SIGTERM);
    wait_until([&] { return !child; });
    EXPECT_EQ(status, 128 + SIGTERM);
}

TEST_F(Child, GetsItsSignalWhenTheThreadThatStartedItEnds) {
    int status = 0;
    std::thread([&] {
        const auto own_loop = must(EventLoop::create());
        const auto sleeper = must(ChildProcess::spawn(
            *own_loop, {.argv = {"sleep", "100"}, .parent_death_signal = SIGTERM}, {}));
        status = sleeper->pid();
        sleeper->let_go();
    }).join();
    ASSERT_GT(waitpid(status, &status, 0), 0);
    EXPECT_EQ(WTERMSIG(status), SIGTERM);
}

TEST_F(Child, HoldsOnlyTheDescriptorThatItIsGiven) {
    const auto holds = [](int fd, std::optional<int> kept) {
        return must(tools::run_to_its_end(
                   {.argv = {"test", "-p", "/proc/self/fd/" + std::to_string(fd)},
                    .kept_fd = kept})) == 0;
    };
    EXPECT_TRUE(holds(reader.get(), reader.get()));
    EXPECT_FALSE(holds(writer.get(), reader.get()));
}

}  // namespace
}  // namespace twinpath::test
