#include <sched.h>

#include "test/verbs/kernel_device_fixture.hpp"

namespace twinpath::test {
namespace {

using namespace verbs;
using Loan = Staging::Loan;
using Ending = Staging::Ending;

constexpr uint32_t kLoans = 4;
constexpr size_t kLoanSize = 5000;

// The client lends, and the server is its peer.
class Loans : public KernelDeviceTest {
protected:
    void SetUp() override {
        KernelDeviceTest::SetUp();
        if (!IsSkipped()) {
            QueuePairOptions options = client.queue_pair_options();
            options.max_loans = kLoans;
            client.renew_queue_pair(options);
            connect();
        }
    }

    Staging& staging() const { return *client.queue_pair->staging(); }
    bool has_used_windows() const { return counter("window_binds") > 0; }

    Loan lend(Access access = Access::remote_write) {
        const auto deadline = std::chrono::steady_clock::now() + 20s;
        do {
            Completion completion;
            EXPECT_EQ(client.completions->poll({&completion, 1}), 0);
            if (const std::optional<Loan> loan = must(staging().lend(kLoanSize, access))) {
                return *loan;
            }
            sched_yield();
        } while (std::chrono::steady_clock::now() < deadline);
        throw std::runtime_error("there was never room for a loan");
    }

    // A message, which all binds and invalidations before it precede.
    void tell_peer() {
        server.post_receive(0, 4);
        client.post({}, 4);
        ASSERT_EQ(server.next_completion().status, WorkStatus::success);
        ASSERT_EQ(client.next_completion().opcode, Opcode::send);
    }

    WorkStatus peer_does(Opcode opcode, RemoteAddress remote) {
        tell_peer();
        server.post({.opcode = opcode, .remote = remote}, kLoanSize);
        return server.next_completion().status;
    }
};

TEST_F(Loans, ThePeerWritesAndReadsThem) {
    const Buffer written = pattern(kLoanSize, 1);
    const Buffer offered = pattern(kLoanSize, 2);
    const Loan in = lend(Access::remote_write);
    const Loan out = lend(Access::remote_read);
    copy_bytes(offered, out.bytes);
    tell_peer();
    copy_bytes(written, server.memory);
    server.post({.opcode = Opcode::rdma_write, .remote = in.remote}, kLoanSize);
    ASSERT_EQ(server.next_completion().status, WorkStatus::success);

    ASSERT_EQ(peer_does(Opcode::rdma_read, out.remote), WorkStatus::success);
    EXPECT_TRUE(same_bytes(in.bytes, written));
    EXPECT_TRUE(same_bytes(ConstBytes(server.memory).first(kLoanSize), offered));
}

TEST_F(Loans, RunningOutOfThemIsNoErrorAndPasses) {
    std::array<Loan, kLoans> loans;
    std::ranges::generate(loans, [&] { return lend(); });
    EXPECT_FALSE(must(staging().lend(kLoanSize, Access::remote_write)));
    staging().end(loans[1], Ending::peer_is_done);
    EXPECT_EQ(lend().bytes.data(), loans[1].bytes.data());
}

TEST_F(Loans, ALengthThatCanNeverFitIsRefused) {
    for (const size_t length : {size_t{0}, staging().largest_loan() + 1}) {
        EXPECT_EQ(staging().lend(length, Access::remote_read).error().code, Errc::invalid_argument);
    }
}

TEST_F(Loans, OneThatIsRevokedIsOutOfThePeersReach) {
    const Loan revoked = lend(Access::remote_read);
    ASSERT_EQ(peer_does(Opcode::rdma_read, revoked.remote), WorkStatus::success);
    staging().end(revoked, Ending::revoked);
    lend(Access::remote_read);
    EXPECT_NE(peer_does(Opcode::rdma_read, revoked.remote), WorkStatus::success);
}

TEST_F(Loans, AWindowGivesOnlyTheRightThatWasAskedFor) {
    const Loan loan = lend(Access::remote_read);
    if (!has_used_windows()) {
        GTEST_SKIP() << "the device has no memory windows";
    }
    EXPECT_EQ(peer_does(Opcode::rdma_write, loan.remote), WorkStatus::remote_access_error);
}

TEST_F(Loans, AWindowStaysDeadWhenItsKeyComesUpAgain) {
    const Loan first = lend();
    if (!has_used_windows()) {
        GTEST_SKIP() << "the device has no memory windows";
    }
    const uint64_t registrations = counter("registrations");
    std::set<std::pair<RKey, uint64_t>> seen;
    Loan latest = first;
    do {
        ASSERT_TRUE(seen.emplace(latest.remote.key, latest.remote.address).second);
        ASSERT_LT(seen.size(), 100'000);
        staging().end(latest, Ending::peer_is_done);
        latest = lend();
    } while (latest.remote.key != first.remote.key);
    EXPECT_GT(seen.size(), 10'000 * (counter("registrations") - registrations));

    ASSERT_EQ(peer_does(Opcode::rdma_write, latest.remote), WorkStatus::success);
    const Buffer before(latest.bytes.begin(), latest.bytes.end());
    copy_bytes(pattern(kLoanSize, 3), server.memory);
    EXPECT_EQ(peer_does(Opcode::rdma_write, first.remote), WorkStatus::remote_access_error);
    EXPECT_TRUE(same_bytes(latest.bytes, before));
}

TEST_F(Loans, TheirMemoryOutlivesTheContext) {
    const Loan loan = lend();
    client.context.reset();
    copy_bytes(pattern(kLoanSize, 4), loan.bytes);
    staging().end(loan, Ending::revoked);
    EXPECT_EQ(staging().lend(kLoanSize, Access::remote_read).error().code, Errc::invalid_state);
}

}  // namespace
}  // namespace twinpath::test
