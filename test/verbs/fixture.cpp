#include "test/verbs/fixture.hpp"

#include <cstdlib>

#include "hca_emu/hca.hpp"
#include "hca_emu/link/roce_link.hpp"
#include "test/support/network.hpp"
#include "transport/ibverbs/provider.hpp"

namespace twinpath::test {
namespace {

constexpr size_t kMemorySize = 256 * kKiB;
constexpr Duration kPatience = 20s;
constexpr Duration kSettleTime = 30ms;

std::shared_ptr<verbs::Device> open_emulated(EventLoop& loop, End end) {
    const uint32_t host = end == End::client ? 1 : 2;
    return emu::create_hca(
        loop, must(emu::open_roce_link(loop, {.address = loopback_address(host)})), {.seed = host});
}

}  // namespace

std::shared_ptr<verbs::Device> open_device(EventLoop& loop, End end) {
    const char* setting = std::getenv("TWINPATH_VERBS_ADDRESSES");
    if (setting == nullptr) {
        return open_emulated(loop, end);
    }
    const std::string_view addresses = setting;
    const size_t comma = addresses.find(',');
    if (comma == std::string_view::npos) {
        throw std::runtime_error("TWINPATH_VERBS_ADDRESSES needs two addresses; write IP,IP");
    }
    const std::string_view address =
        end == End::client ? addresses.substr(0, comma) : addresses.substr(comma + 1);
    return must(ibverbs::open_device(loop, ip(address)));
}

bool is_padded(ConstBytes bytes, ConstBytes start) {
    Buffer padded(start.begin(), start.end());
    padded.resize(std::max(bytes.size(), start.size()));
    return same_bytes(bytes, padded);
}

Peer::Peer(EventLoop& event_loop, std::shared_ptr<verbs::Device> hca)
    : loop(event_loop), device(std::move(hca)), memory(kMemorySize) {
    context = must(device->open_ca(
        {.on_event = [this](const verbs::AsyncEvent& event) { events.push_back(event); },
         .consumer_context = this}));
    domain = must(context->create_protection_domain(nullptr));
    region = must(domain->register_memory(memory, kAllAccess));
    const auto count_wake_up = [](verbs::ConsumerContext woken) {
        auto& peer = *static_cast<Peer*>(woken);
        ++peer.wake_ups;
        if (peer.on_wake) {
            peer.on_wake();
        }
    };
    completions = must(context->create_completion_queue(
        {.capacity = 4 * kQueueDepth, .consumer_context = this, .on_wake = count_wake_up}));
    renew_queue_pair(queue_pair_options());
}

void Peer::on_established(ConstBytes private_data) {
    established.emplace(private_data.begin(), private_data.end());
}

verbs::QueuePairOptions Peer::queue_pair_options() {
    return {.send_completions = completions.get(),
            .receive_completions = completions.get(),
            .send_depth = kQueueDepth,
            .receive_depth = kQueueDepth,
            .max_segments = 3,
            .max_inline_bytes = 32,
            .consumer_context = &queue_pair};
}

void Peer::renew_queue_pair(const verbs::QueuePairOptions& options) {
    connection.reset();
    queue_pair = must(domain->create_queue_pair(options));
    must(queue_pair->move_to_init({}));
}

void Peer::post(verbs::SendRequest request, size_t length) const {
    const verbs::LocalSegment segment = region.local(0, length);
    request.segments = std::span(&segment, length == 0 ? 0 : 1);
    must(queue_pair->post_send(request));
}

void Peer::post_receive(uint64_t id, size_t length, Flags<verbs::WorkFlag> flags) const {
    const verbs::LocalSegment segment = region.local(0, length);
    must(queue_pair->post_receive({.id = id, .flags = flags, .segments = {&segment, 1}}));
}

verbs::Completion Peer::next_completion() const {
    verbs::Completion completion;
    const Instant deadline = loop.now() + kPatience;
    while (completions->poll({&completion, 1}) == 0) {
        if (loop.now() > deadline) {
            throw std::runtime_error("no completion came");
        }
        loop.run_for(200us);
    }
    return completion;
}

bool Peer::has_no_completion() const {
    loop.run_for(kSettleTime);
    verbs::Completion completion;
    return completions->poll({&completion, 1}) == 0;
}

void VerbsTest::await(const std::function<bool()>& condition) const {
    if (!loop->run_until(condition, kPatience)) {
        throw std::runtime_error("what the test waited for never happened");
    }
}

void VerbsTest::settle() const {
    loop->run_for(kSettleTime);
}

std::unique_ptr<verbs::ConnectRequest> VerbsTest::request_connection(
    verbs::ConnectOptions options) {
    if (!listener) {
        listener = must(server.context->listen(
            kServicePort, [this](auto request) { held_request = std::move(request); }));
    }
    options.remote = {server.address(), kServicePort};
    options.timeout = kPatience;
    client.established.reset();
    server.established.reset();
    client.connection = must(client.context->connect(*client.queue_pair, options, client));
    await([&] { return held_request || client.failure; });
    if (!held_request) {
        throw std::runtime_error(client.failure->error.message);
    }
    return std::move(held_request);
}

void VerbsTest::connect(const verbs::ConnectOptions& options) {
    server.connection = must(request_connection(options)->accept(*server.queue_pair, {}, server));
    await([&] { return client.established && server.established; });
}

}  // namespace twinpath::test
