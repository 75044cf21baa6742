// Forks.

#include <sys/wait.h>
#include <unistd.h>

#include "test/tools/preload/fixture.hpp"

namespace twinpath::test {
namespace {

using Fork = ConnectedEnds;

// Gives what `child` returns.
int in_child(const std::function<int()>& child) {
    std::fflush(nullptr);
    const pid_t process = fork();
    if (process == 0) {
        std::exit(child());
    }
    int status = 0;
    waitpid(process, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST_F(Fork, AChildIsRefusedItsParentsObjectsAndDoesThemNoHarm) {
    EXPECT_EQ(in_child([&] { return client.post(IBV_WR_RDMA_WRITE, server); }), EPERM);
    EXPECT_EQ(in_child([&] { return ibv_destroy_qp(server.queue_pair); }), EPERM);
    EXPECT_EQ(in_child([&] {
                  ibv_async_event event{};
                  return ibv_get_async_event(client.context, &event) == -1 ? errno : 0;
              }),
              EPERM);
    client.memory[0] = 7;
    ASSERT_EQ(client.post(IBV_WR_RDMA_WRITE, server), 0);
    EXPECT_EQ(client.next_completion().status, IBV_WC_SUCCESS);
    EXPECT_EQ(server.memory[0], 7);
}

TEST_F(Fork, AChildOpensOnlyAnHcaThatIsFree) {
    EXPECT_EQ(in_child([] { return open_hca(0) == nullptr ? errno : 0; }), EBUSY);
    EXPECT_EQ(in_child([] {
                  End first(2);
                  End second(2);
                  first.connect_to(second);
                  second.connect_to(first);
                  first.post(IBV_WR_RDMA_READ, second);
                  return first.next_completion().status;
              }),
              IBV_WC_SUCCESS);
}

TEST(ForkAndClose, AChildDoesNotKeepItsParentsPort) {
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    ibv_context* context = open_hca(2);
    const pid_t child = fork();
    char byte = 0;
    if (child == 0) {
        close(ends[0]);
        _exit(write(ends[1], &byte, 1) == 1 && read(ends[1], &byte, 1) == 0 ? 0 : 1);
    }
    EXPECT_EQ(read(ends[0], &byte, 1), 1);
    ibv_close_device(context);
    EXPECT_NO_THROW(End again(2));
    close(ends[0]);
    close(ends[1]);
    waitpid(child, nullptr, 0);
}

}  // namespace
}  // namespace twinpath::test
