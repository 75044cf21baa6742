// Who is told that the target has lost its cache.

#include "test/mpio/stack_test.hpp"
#include "tools/export/exported_disk.hpp"

namespace twinpath::test {
namespace {

class CacheClients : public StackTest {
protected:
    struct ClientRequest final : mpio::Request {
        void on_complete(IoStatus result) override { status = result; }
        std::optional<IoStatus> status;
    };

    void SetUp() override {
        start();
        exported.emplace(scheduler, disk());
    }

    void lose_a_write() {
        ASSERT_EQ(write(0, older), IoStatus::ok);
        const uint64_t losses = disk().cache_losses().count;
        ++target.options.cache_incarnation;
        serve(target);
        await([&] { return disk().cache_losses().count > losses; });
    }

    ClientRequest& begin(mpio::LossCursor& client, Operation operation, bool fua = false) {
        ClientRequest& request = client_requests.emplace_back();
        request.operation = operation;
        request.length = payload.size();
        request.buffer = payload.data();
        request.force_unit_access = fua;
        request.loss_cursor = &client;
        exported->submit(request);
        return request;
    }

    IoStatus end(const ClientRequest& request) {
        await([&] { return request.status.has_value(); });
        return request.status.value_or(IoStatus::shut_down);
    }

    IoStatus flush_by(mpio::LossCursor& client) { return end(begin(client, Operation::flush)); }

    Buffer payload = newer;
    std::deque<ClientRequest> client_requests;
    std::optional<exports::ExportedDisk> exported;
};

TEST_F(CacheClients, EachIsToldOnceWhoeverFlushesFirst) {
    mpio::LossCursor first = disk().new_loss_cursor();
    mpio::LossCursor second = disk().new_loss_cursor();
    lose_a_write();
    EXPECT_EQ(flush_by(first), IoStatus::device_error);
    EXPECT_EQ(flush_by(first), IoStatus::ok);
    const ClientRequest& concurrent = begin(second, Operation::flush);
    EXPECT_EQ(flush_by(second), IoStatus::device_error);
    EXPECT_EQ(end(concurrent), IoStatus::device_error);
    EXPECT_EQ(flush_by(second), IoStatus::ok);
    EXPECT_EQ(flush(), IoStatus::device_error);
}

TEST_F(CacheClients, ANewcomerIsToldOnlyIfNobodyHasBeen) {
    lose_a_write();
    mpio::LossCursor early = disk().new_loss_cursor();
    EXPECT_EQ(flush_by(early), IoStatus::device_error);
    mpio::LossCursor late = disk().new_loss_cursor();
    EXPECT_EQ(flush_by(late), IoStatus::ok);
}

TEST_F(CacheClients, AStickyOneIsToldEveryTime) {
    mpio::LossCursor device{.is_sticky = true};
    EXPECT_EQ(flush_by(device), IoStatus::ok);
    lose_a_write();
    EXPECT_EQ(flush_by(device), IoStatus::device_error);
    EXPECT_EQ(flush_by(device), IoStatus::device_error);
}

TEST_F(CacheClients, FuaLeavesAnEarlierLossToTheNextFlush) {
    mpio::LossCursor client = disk().new_loss_cursor();
    lose_a_write();
    for (const Operation operation : {Operation::write, Operation::write_zeroes, Operation::trim}) {
        EXPECT_EQ(end(begin(client, operation, true)), IoStatus::ok);
    }
    EXPECT_EQ(disk().cache_losses().reported, 0);
    EXPECT_EQ(flush_by(client), IoStatus::device_error);
}

TEST_F(CacheClients, AFlushThatOutlivesItsClientTellsNobody) {
    mpio::LossCursor client = disk().new_loss_cursor();
    lose_a_write();
    const ClientRequest& orphan = begin(client, Operation::flush);
    exported->note_departure(client);
    end(orphan);
    EXPECT_TRUE(exported->has_untold_loss());
    mpio::LossCursor successor = disk().new_loss_cursor();
    EXPECT_EQ(flush_by(successor), IoStatus::device_error);
}

}  // namespace
}  // namespace twinpath::test
