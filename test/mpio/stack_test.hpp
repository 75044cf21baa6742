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

    const Buffer older = pattern(4 * kKiB, 1);
    const Buffer newer = pattern(4 * kKiB, 2);

private:
    uint32_t priority_ = 0;
};

}  // namespace twinpath::test
