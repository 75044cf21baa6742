// No software device has a second partition. So this program stands between the provider and two
// library calls: the kernel then seems to choose another P_Key, and the device to take it.

#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include "test/verbs/kernel_device_fixture.hpp"

namespace {

uint16_t pretended_pkey_index = 0;
std::map<uint32_t, uint16_t> pkey_index_by_queue_pair;

template <typename Function>
Function* real(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
    const int result =
        real<decltype(rdma_init_qp_attr)>("rdma_init_qp_attr")(id, qp_attr, qp_attr_mask);
    qp_attr->pkey_index = pretended_pkey_index;
    return result;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
    if ((attr_mask & IBV_QP_PKEY_INDEX) != 0) {
        pkey_index_by_queue_pair[qp->qp_num] = std::exchange(attr->pkey_index, 0);
    }
    return real<decltype(ibv_modify_qp)>("ibv_modify_qp")(qp, attr, attr_mask);
}

namespace twinpath::test {
namespace {

class Partitions : public KernelDeviceTest {
protected:
    void SetUp() override {
        KernelDeviceTest::SetUp();
        if (!IsSkipped() && client.device->attributes().model.starts_with("siw")) {
            GTEST_SKIP() << "iWARP has no partitions";
        }
    }
    void TearDown() override { pretended_pkey_index = 0; }

    static uint16_t pkey_index_of(const Peer& peer) {
        return pkey_index_by_queue_pair.at(to_underlying(peer.queue_pair->number()));
    }
};

TEST_F(Partitions, AQueuePairStartsInThatOfItsAddress) {
    pretended_pkey_index = 3;
    const Peer peer(*loop, open_device(*loop, End::client));
    EXPECT_EQ(pkey_index_of(peer), 3);
}

TEST_F(Partitions, BothEndsJoinThatOfTheirConnection) {
    pretended_pkey_index = 5;
    connect();
    EXPECT_EQ(pkey_index_of(client), 5);
    EXPECT_EQ(pkey_index_of(server), 5);
}

}  // namespace
}  // namespace twinpath::test
