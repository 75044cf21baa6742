#include "tools/common/unix_socket.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include "test/tools/common/workspace.hpp"

namespace twinpath::test {
namespace {

using tools::connect_unix;
using tools::UnixListener;

class Listener : public Workspace {
protected:
    Result<std::unique_ptr<UnixListener>> listen_on(const std::string& name) {
        return UnixListener::create(
            *loop, name, [this](FileDescriptor client) { clients.push_back(std::move(client)); });
    }

    const std::string socket = path("socket");
    std::vector<FileDescriptor> clients;
};

TEST_F(Listener, AcceptsOnAPrivateSocketAndRemovesIt) {
    auto listener = must(listen_on(socket));
    struct stat status{};
    ASSERT_EQ(stat(socket.c_str(), &status), 0);
    EXPECT_EQ(status.st_mode & ALLPERMS, S_IRUSR | S_IWUSR);

    const FileDescriptor client = must(connect_unix(socket));
    wait_until([&] { return clients.size() == 1; });
    EXPECT_EQ(fcntl(clients[0].get(), F_GETFD), FD_CLOEXEC);

    listener.reset();
    EXPECT_TRUE(fails_with(connect_unix(socket), Errc::not_found, socket));
}

TEST_F(Listener, RefusesPathsThatItCannotUse) {
    ASSERT_TRUE(succeeds("echo precious > file"));
    EXPECT_TRUE(fails_with(listen_on(path("file")), Errc::in_use, "not a socket"));
    EXPECT_TRUE(succeeds("grep precious file"));
    EXPECT_TRUE(fails_with(listen_on(""), Errc::invalid_argument));
    EXPECT_TRUE(fails_with(listen_on(path(std::string(100, 'x'))), Errc::invalid_argument, "long"));
    EXPECT_TRUE(fails_with(listen_on(path("absent/socket")), Errc::not_found, "cannot listen"));
}

TEST_F(Listener, LeavesALiveListenerAlone) {
    const auto first = must(listen_on(socket));
    EXPECT_TRUE(fails_with(listen_on(socket), Errc::in_use, "is in use"));
    EXPECT_TRUE(connect_unix(socket));
}

TEST_F(Listener, ReplacesAStaleSocket) {
    ASSERT_EQ(mknod(socket.c_str(), S_IFSOCK | S_IRWXU, 0), 0);
    EXPECT_TRUE(fails_with(connect_unix(socket), Errc::unreachable));
    const auto listener = must(listen_on(socket));
    EXPECT_TRUE(connect_unix(socket));
}

TEST_F(Listener, DoesNotRemoveItsSuccessorsSocket) {
    auto first = must(listen_on(socket));
    unlink(socket.c_str());
    const auto second = must(listen_on(socket));
    first.reset();
    EXPECT_TRUE(connect_unix(socket));
}

TEST_F(Listener, WaitsOutAShortageOfDescriptorsWithoutSpinning) {
    const auto listener = must(listen_on(socket));
    const FileDescriptor client = must(connect_unix(socket));
    rlimit original{};
    getrlimit(RLIMIT_NOFILE, &original);
    const rlimit none{.rlim_cur = 0, .rlim_max = original.rlim_max};

    setrlimit(RLIMIT_NOFILE, &none);
    int passes = 0;
    loop->run_until([&] { return ++passes < 0; }, 50ms);
    setrlimit(RLIMIT_NOFILE, &original);

    EXPECT_LT(passes, 20);
    EXPECT_TRUE(clients.empty());
    wait_until([&] { return clients.size() == 1; });
}

}  // namespace
}  // namespace twinpath::test
