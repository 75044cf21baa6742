#include "tools/common/request_server.hpp"

#include <sys/socket.h>

#include "test/tools/common/workspace.hpp"

namespace twinpath::test {
namespace {

using tools::RequestServer;

class RequestServerTest : public Workspace {
protected:
    FileDescriptor connect() {
        std::array<int, 2> ends{};
        EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
        server.admit(FileDescriptor(ends[0]));
        return FileDescriptor(ends[1]);
    }

    FileDescriptor ask(std::string_view request) {
        FileDescriptor client = connect();
        EXPECT_EQ(write(client.get(), request.data(), request.size()), std::ssize(request));
        shutdown(client.get(), SHUT_WR);
        return client;
    }

    std::string answer_to(const FileDescriptor& client) {
        std::string answer;
        wait_until([&] {
            std::array<char, 64 * kKiB> chunk{};
            const ssize_t length = read(client.get(), chunk.data(), chunk.size());
            answer.append(chunk.data(), std::max<ssize_t>(length, 0));
            return length == 0;
        });
        return answer;
    }

    RequestServer::Reply postponed;
    RequestServer server{
        *loop, [this](std::string_view request, const auto& reply) {
            if (request == "later") {
                postponed = reply;
            } else {
                reply(request == "much" ? std::string(kMiB, 'x') : "re " + std::string(request));
            }
        }};
};

TEST_F(RequestServerTest, AClientThatDoesNotReadDelaysNobody) {
    const FileDescriptor deaf = ask("much");
    EXPECT_EQ(answer_to(ask("status")), "re status");
    EXPECT_EQ(answer_to(deaf).size(), kMiB);
}

TEST_F(RequestServerTest, SilentClientsPushOutOnlyEachOther) {
    const FileDescriptor waiting = ask("later");
    wait_until([&] { return postponed != nullptr; });
    std::vector<FileDescriptor> silent(2 * RequestServer::kMaxClients);
    std::ranges::generate(silent, [this] { return connect(); });
    EXPECT_EQ(answer_to(ask("status")), "re status");
    EXPECT_EQ(answer_to(silent.front()), "");
    postponed("done");
    EXPECT_EQ(answer_to(waiting), "done");
}

}  // namespace
}  // namespace twinpath::test
