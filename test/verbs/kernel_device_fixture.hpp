#pragma once

#include "test/support/network.hpp"
#include "test/verbs/fixture.hpp"

namespace twinpath::test {

class KernelDeviceTest : public VerbsTest {
protected:
    void SetUp() override {
        if (client.device->attributes().provider != "ibverbs") {
            GTEST_SKIP() << "it needs a kernel RDMA device; test/interop/run has one";
        }
    }

    uint64_t counter(std::string_view name) const {
        return value_of(client.device->counters(), name);
    }
};

}  // namespace twinpath::test
