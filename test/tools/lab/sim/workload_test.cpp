// The workload must notice each way in which a disk can be wrong.

#include "tools/lab/sim/workload.hpp"

#include <gtest/gtest.h>

#include "transport/io/sim_scheduler.hpp"

namespace twinpath::sim {
namespace {

using mpio::Operation;
using target::StoreOperation;

// A disk straight on a store, with one request at a time.
class Misbehaviour : public testing::Test, public mpio::BlockDevice {
protected:
    struct Access final : target::StoreRequest {
        void on_store_done(target::StoreResult /*result*/) override {}
    };

    const std::string& wwid() const override { return wwid_; }
    mpio::Geometry geometry() const override { return {.size = store.size()}; }
    void submit(mpio::Request& request) override { pending_ = &request; }

    void access(StoreOperation operation, uint64_t offset, Bytes data, bool is_durable = true) {
        Access request;
        request.operation = operation;
        request.offset = offset;
        request.length = data.size();
        request.data = data;
        request.durable = is_durable;
        store.submit(request);
    }

    void carry_out(const mpio::Request& request) {
        // In the order of mpio::Operation.
        constexpr std::array kInStore{StoreOperation::read, StoreOperation::write,
                                      StoreOperation::flush, StoreOperation::discard,
                                      StoreOperation::zero};
        access(kInStore.at(to_underlying(request.operation)), request.offset,
               {request.buffer, request.length}, request.force_unit_access);
    }

    // `serve` deals with each request, which then succeeds.
    std::optional<Rule> broken_rule(const std::function<void(mpio::Request&)>& serve) {
        workload.watch(store);
        workload.attach(*this, tree_);
        while (workload.completed < 200 && !judge.violation()) {
            scheduler.run_until([this] { return pending_ != nullptr; });
            mpio::Request& request = *std::exchange(pending_, nullptr);
            serve(request);
            request.on_complete(mpio::IoStatus::ok);
        }
        return judge.violation() ? std::optional(judge.violation()->rule) : std::nullopt;
    }

    SimScheduler scheduler;
    Random random{1};
    Judge judge{scheduler};
    SimStore store{scheduler, 1, 4 * kKiB, 0s};
    Workload workload{scheduler, random, judge, {.depth = 1, .max_sectors = 4}};

private:
    std::string wwid_;
    verbs::DeviceTree tree_;
    mpio::Request* pending_ = nullptr;
};

TEST_F(Misbehaviour, NoneIsFoundInARightDisk) {
    EXPECT_EQ(broken_rule([&](auto& request) { carry_out(request); }), std::nullopt);
    EXPECT_TRUE(workload.matches(store.bytes()));
}

TEST_F(Misbehaviour, LostWrite) {
    const auto serve = [&](auto& request) {
        if (request.operation != Operation::write) {
            carry_out(request);
        }
    };
    EXPECT_EQ(broken_rule(serve), Rule::right_data);
}

TEST_F(Misbehaviour, OneWrongByteInARead) {
    const auto serve = [&](auto& request) {
        carry_out(request);
        if (request.operation == Operation::read) {
            request.buffer[request.length - 1] ^= std::byte{1};
        }
    };
    EXPECT_EQ(broken_rule(serve), Rule::right_data);
}

TEST_F(Misbehaviour, WriteThatLandsAgainLater) {
    std::vector<std::byte> ghost;
    uint64_t offset = 0;
    const auto serve = [&](auto& request) {
        carry_out(request);
        if (!ghost.empty()) {
            access(StoreOperation::write, offset, ghost);
        } else if (request.operation == Operation::write) {
            ghost.assign(request.buffer, request.buffer + request.length);
            offset = request.offset;
        }
    };
    EXPECT_EQ(broken_rule(serve), Rule::no_superseded_write);
}

TEST_F(Misbehaviour, SecondCompletion) {
    const auto serve = [&](auto& request) {
        carry_out(request);
        request.on_complete(mpio::IoStatus::ok);
    };
    EXPECT_EQ(broken_rule(serve), Rule::one_completion);
}

TEST_F(Misbehaviour, BufferTouchedAfterCompletion) {
    std::byte* earlier = nullptr;
    const auto serve = [&](auto& request) {
        carry_out(request);
        if (earlier != nullptr) {
            *earlier = std::byte{0};
        }
        earlier = request.buffer;
    };
    EXPECT_EQ(broken_rule(serve), Rule::one_completion);
}

TEST_F(Misbehaviour, FlushThatHidesALostCache) {
    const auto serve = [&](auto& request) {
        workload.note_cache_loss();
        carry_out(request);
    };
    EXPECT_EQ(broken_rule(serve), Rule::honest_flush);
}

TEST_F(Misbehaviour, FlushThatHidesALossWhichNoTargetAnnounced) {
    const auto serve = [&](auto& request) {
        for (const uint64_t block : store.lose_cache(workload.options().block_size)) {
            workload.note_rollback(block);
        }
        carry_out(request);
    };
    EXPECT_EQ(broken_rule(serve), Rule::honest_flush);
}

TEST_F(Misbehaviour, FlushThatIsNotCarriedOut) {
    const auto serve = [&](auto& request) {
        if (request.operation != Operation::flush) {
            carry_out(request);
        }
    };
    EXPECT_EQ(broken_rule(serve), Rule::honest_flush);
}

}  // namespace
}  // namespace twinpath::sim
