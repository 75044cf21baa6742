// RDMA-CM, where Debian's programs do not go.

#include <sys/wait.h>
#include <unistd.h>

#include "test/tools/preload/fixture.hpp"

namespace twinpath::test {
namespace {

struct CmNews {
    rdma_cm_event_type type{};
    int status = 0;
    rdma_cm_id* id = nullptr;
    std::string private_data;
};

sockaddr_in address_of_hca(size_t index, uint16_t port = 0) {
    const End end(index);
    ibv_gid gid{};
    ibv_query_gid(end.context, 1, 0, &gid);
    sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&address.sin_addr, std::span(gid.raw).last(4).data(), 4);
    return address;
}

int bind_id(rdma_cm_id* id, sockaddr_in address) {
    return rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address));
}

struct Cm : testing::Test {
    static constexpr uint16_t kPort = 7000;

    ~Cm() override {
        for (rdma_cm_id* id : ids) {
            rdma_destroy_ep(id);
        }
        rdma_destroy_event_channel(channel);
    }

    rdma_cm_id* make_id() {
        EXPECT_EQ(rdma_create_id(channel, &ids.emplace_back(), nullptr, RDMA_PS_TCP), 0);
        return ids.back();
    }

    void destroy(rdma_cm_id* id) {
        std::erase(ids, id);
        rdma_destroy_ep(id);
    }

    CmNews next() {
        rdma_cm_event* event = nullptr;
        if (!becomes_readable(channel->fd) || rdma_get_cm_event(channel, &event) != 0) {
            throw std::runtime_error("no event has come");
        }
        const auto* data = static_cast<const char*>(event->param.conn.private_data);
        CmNews news{event->event, event->status, event->id, data != nullptr ? data : ""};
        rdma_ack_cm_event(event);
        if (news.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
            ids.push_back(news.id);
        }
        return news;
    }

    static void add_queue_pair(rdma_cm_id* id) {
        ibv_qp_init_attr wanted{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
        ASSERT_EQ(rdma_create_qp(id, nullptr, &wanted), 0);
    }

    rdma_cm_id* listen() {
        rdma_cm_id* id = make_id();
        EXPECT_EQ(bind_id(id, server), 0);
        EXPECT_EQ(rdma_listen(id, 1), 0);
        return id;
    }

    rdma_cm_id* resolve(size_t from = 0) {
        rdma_cm_id* id = make_id();
        EXPECT_EQ(bind_id(id, address_of_hca(from)), 0);
        EXPECT_EQ(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&server), 1), 0);
        EXPECT_EQ(next().type, RDMA_CM_EVENT_ADDR_RESOLVED);
        EXPECT_EQ(rdma_resolve_route(id, 1), 0);
        EXPECT_EQ(next().type, RDMA_CM_EVENT_ROUTE_RESOLVED);
        add_queue_pair(id);
        return id;
    }

    rdma_cm_id* accept_next() {
        const CmNews request = next();
        EXPECT_EQ(request.type, RDMA_CM_EVENT_CONNECT_REQUEST);
        add_queue_pair(request.id);
        EXPECT_EQ(rdma_accept(request.id, nullptr), 0);
        return request.id;
    }

    sockaddr_in server = address_of_hca(1, kPort);
    rdma_event_channel* channel = rdma_create_event_channel();
    std::vector<rdma_cm_id*> ids;
};

TEST_F(Cm, APortHasOneOwnerAndAnAddressNeedsAnHca) {
    listen();
    EXPECT_EQ(bind_id(make_id(), {.sin_family = AF_INET, .sin_port = server.sin_port}), -1);
    EXPECT_EQ(errno, EADDRINUSE);
    EXPECT_EQ(bind_id(make_id(), {.sin_family = AF_INET, .sin_addr = {htonl(0x7ffffffe)}}), -1);
    EXPECT_EQ(errno, ENODEV);
}

TEST_F(Cm, CallsOutOfOrderAreRefused) {
    rdma_cm_id* id = make_id();
    rdma_conn_param none{};
    for (const int result : {rdma_resolve_route(id, 1), rdma_connect(id, &none),
                             rdma_accept(id, &none), rdma_disconnect(id)}) {
        EXPECT_EQ(result, -1);
    }
    EXPECT_EQ(errno, EINVAL);
}

TEST_F(Cm, NobodyListeningIsARejection) {
    ASSERT_EQ(rdma_connect(resolve(), nullptr), 0);
    const CmNews news = next();
    EXPECT_EQ(news.type, RDMA_CM_EVENT_REJECTED);
    EXPECT_EQ(news.status, 8);
}

TEST_F(Cm, PrivateDataTravelsWithARequestAndItsRejection) {
    listen();
    rdma_cm_id* client = resolve();
    const std::string too_long(57, 'x');
    rdma_conn_param parameters{.private_data = too_long.data(), .private_data_len = 57};
    EXPECT_EQ(rdma_connect(client, &parameters), -1);
    parameters = {.private_data = "hello", .private_data_len = 5};
    ASSERT_EQ(rdma_connect(client, &parameters), 0);
    const CmNews request = next();
    EXPECT_EQ(request.private_data, "hello");
    EXPECT_EQ(rdma_get_dst_port(request.id), rdma_get_src_port(client));
    ASSERT_EQ(rdma_reject(request.id, "no", 2), 0);
    const CmNews answer = next();
    EXPECT_EQ(answer.type, RDMA_CM_EVENT_REJECTED);
    EXPECT_EQ(answer.status, 28);
    EXPECT_EQ(answer.private_data, "no");
}

TEST_F(Cm, AListenerThatGoesRejectsTheRequestsThatNobodyHasSeen) {
    rdma_cm_id* listener = listen();
    ASSERT_EQ(rdma_connect(resolve(), nullptr), 0);
    ASSERT_TRUE(becomes_readable(channel->fd));
    destroy(listener);
    EXPECT_EQ(next().type, RDMA_CM_EVENT_REJECTED);
}

TEST_F(Cm, BothEndsHearOfADisconnection) {
    listen();
    rdma_cm_id* client = resolve();
    ASSERT_EQ(rdma_connect(client, nullptr), 0);
    rdma_cm_id* accepted = accept_next();
    EXPECT_EQ(next().type, RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(next().type, RDMA_CM_EVENT_ESTABLISHED);
    ASSERT_EQ(rdma_disconnect(client), 0);
    for (const rdma_cm_id* id : {accepted, client}) {
        const CmNews news = next();
        EXPECT_EQ(news.type, RDMA_CM_EVENT_DISCONNECTED);
        EXPECT_EQ(news.id, id);
    }
    EXPECT_EQ(rdma_disconnect(accepted), 0);
}

TEST_F(Cm, AProcessThatExitsDisconnects) {
    listen();
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
        channel = rdma_create_event_channel();
        rdma_connect(resolve(2), nullptr);
        std::exit(next().type == RDMA_CM_EVENT_ESTABLISHED ? 0 : 1);
    }
    accept_next();
    EXPECT_EQ(next().type, RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(next().type, RDMA_CM_EVENT_DISCONNECTED);
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace twinpath::test
