#pragma once

#include "test/support/workload.hpp"

namespace twinpath::test {

using mpio::FenceMethod;
using mpio::IoStatus;
using mpio::Operation;
using testing::HasSubstr;

class StackTest : public testing::Test, public Stack {
protected:
    void prefer(size_t hca) {
        host->multipath->set_path_settings(host->path(hca).path->id(), {.priority = ++priority_});
    }

    // Of the disk's reads and writes.
    uint64_t commands_via(size_t hca) const {
        const mpio::DiskPath& path = *disk().paths().at(hca);
        return path.reads + path.writes;
    }

    void expect_clean_end(Workload& load) {
        load.stop();
        EXPECT_GT(load.completed, 0);
        EXPECT_EQ(load.errors, 0);
        EXPECT_TRUE(load.matches(store()));
    }

    // It returns once both paths are back, and have heard of nothing in between.
    void restart_target() {
        host->fault_all("cut");
        serve(target);
        await_paths(0);
        host->clear_faults();
        await_paths(2);
    }

    // As far as a test can tell, `which` is then LIO as it comes, but with the given cache.
    static void imitate_linux(SimTarget& which, target::Imitation::WriteCache cache) {
        which.options.fencing = false;
        which.options.imitation = {
            .write_cache = cache,
            .power_on_attention = target::Imitation::PowerOnAttention::never,
            .reservations = target::Imitation::Reservations::persist_if_asked,
            .keeps_connections_until_drained = true,
            .first_port_group = 0,
            .has_one_port_group = true};
    }

    // Calls a function that takes a handler, and waits for what the handler is given.
    Result<void> outcome_of(const std::function<void(mpio::Reservations::Handler)>& call) {
        std::optional<Result<void>> outcome;
        call([&](const Result<void>& result) { outcome = result; });
        await([&] { return outcome.has_value(); }, 60s);
        return *outcome;
    }

    const Buffer older = pattern(4 * kKiB, 1);
    const Buffer newer = pattern(4 * kKiB, 2);

private:
    uint32_t priority_ = 0;
};

}  // namespace twinpath::test
