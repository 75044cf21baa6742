#pragma once

#include "test/support/pattern.hpp"
#include "test/support/results.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/verbs/device.hpp"

// The conformance suite knows providers only through the verbs interface. It runs on two emulated
// HCAs over loopback or, with TWINPATH_VERBS_ADDRESSES=IP,IP, on the kernel's RDMA devices.
namespace twinpath::test {

constexpr uint16_t kServicePort = 7471;
constexpr uint32_t kQueueDepth = 16;
constexpr Flags<verbs::Access> kAllAccess{verbs::Access::local_write, verbs::Access::remote_read,
                                          verbs::Access::remote_write,
                                          verbs::Access::remote_atomic};

enum class End { client, server };
std::shared_ptr<verbs::Device> open_device(EventLoop& loop, End end);

// One consumer with one of everything, which records what it is told.
struct Peer final : verbs::ConnectionObserver, Pinned {
    Peer(EventLoop& event_loop, std::shared_ptr<verbs::Device> hca);

    void on_established(ConstBytes private_data) override;
    void on_connect_failed(const verbs::ConnectFailure& reason) override { failure = reason; }
    void on_disconnected() override { disconnected = true; }

    IpAddress address() const { return device->query_port().address; }
    verbs::QueuePairOptions queue_pair_options();
    // Replaces the queue pair by one in the init state.
    void renew_queue_pair(const verbs::QueuePairOptions& options);

    // These two use the start of `memory`.
    void post(verbs::SendRequest request, size_t length) const;
    void post_receive(uint64_t id, size_t length, Flags<verbs::WorkFlag> flags = {}) const;

    verbs::Completion next_completion() const;
    bool has_no_completion() const;

    EventLoop& loop;
    std::shared_ptr<verbs::Device> device;
    std::vector<verbs::AsyncEvent> events;
    int wake_ups = 0;
    std::function<void()> on_wake;
    std::optional<Buffer> established;  // the private data
    std::optional<verbs::ConnectFailure> failure;
    bool disconnected = false;

    Buffer memory;
    std::unique_ptr<verbs::Context> context;
    std::unique_ptr<verbs::ProtectionDomain> domain;
    verbs::MemoryRegion region;
    std::unique_ptr<verbs::CompletionQueue> completions;
    std::unique_ptr<verbs::QueuePair> queue_pair;
    std::unique_ptr<verbs::Connection> connection;
};

class VerbsTest : public testing::Test {
protected:
    // Throws if it never happens.
    void await(const std::function<bool()>& condition) const;
    // Lets what is under way arrive, before checking that something has not happened.
    void settle() const;

    // The client asks, and the server holds the request.
    std::unique_ptr<verbs::ConnectRequest> request_connection(verbs::ConnectOptions options = {});
    void connect(const verbs::ConnectOptions& options = {});

    std::unique_ptr<EventLoop> loop = must(EventLoop::create());
    Peer client{*loop, open_device(*loop, End::client)};
    Peer server{*loop, open_device(*loop, End::server)};
    std::unique_ptr<verbs::ConnectRequest> held_request;
    std::unique_ptr<verbs::Listener> listener;
};

// Whether `bytes` is `start`, padded with zeros.
bool is_padded(ConstBytes bytes, ConstBytes start);

}  // namespace twinpath::test

#define SKIP_IF_UNSUPPORTED(result)                                \
    if (!(result) && (result).error().code == Errc::unsupported) { \
        GTEST_SKIP() << (result).error().message;                  \
    }
