#include "test/hca_emu/testbed.hpp"

namespace twinpath::test {

Host::Host(Network& on, std::string_view address_text, const HostOptions& options)
    : network(on), address(ip(address_text)) {
    const uint64_t seed = network.seed++;
    auto faulty = std::make_unique<emu::FaultyLink>(
        network.scheduler, must(network.links.attach(address, options.link)), seed);
    link = faulty.get();
    device = emu::create_hca(network.scheduler, std::move(faulty), {seed, options.first_psn});
    context =
        must(device->open_ca({[this](const AsyncEvent& event) { events.push_back(event); }, this}));
    domain = must(context->create_protection_domain(nullptr));
}

std::vector<EventKind> Host::event_kinds() const {
    std::vector<EventKind> kinds(events.size());
    std::ranges::transform(events, kinds.begin(), &AsyncEvent::kind);
    return kinds;
}

DmaMapping Host::map(Buffer& buffer, DmaDirection direction) {
    return must(must(context->dma_adapter())->map(buffer, direction));
}

Memory::Memory(Host& host, size_t size, uint64_t seed)
    : original(pattern(size, seed)),
      bytes(original),
      region(must(host.domain->register_memory(bytes, kAllAccess))) {}

Side::Side(Host& on, QueuePairOptions options, const InitAttributes& init) : host(on) {
    constexpr uint32_t kDepth = 64;
    completions = must(host.context->create_completion_queue({.capacity = 2 * kDepth}));
    options.send_completions = completions.get();
    if (options.receive_completions == nullptr) {
        options.receive_completions = completions.get();
    }
    options.send_depth = kDepth;
    options.receive_depth = kDepth;
    options.max_segments = 4;
    options.consumer_context = this;
    queue_pair = must(host.domain->create_queue_pair(options));
    must(queue_pair->move_to_init(init));
}

void Side::post(SendRequest request, const std::vector<LocalSegment>& segments) {
    request.segments = segments;
    must(queue_pair->post_send(request));
}

void Side::post_receive(const std::vector<LocalSegment>& segments) {
    must(queue_pair->post_receive({.segments = segments}));
}

Completion Side::next_completion(Duration limit) {
    Completion completion;
    bool found = false;
    const auto has_come = [&] { return found = found || completions->poll({&completion, 1}) == 1; };
    if (!host.network.scheduler.run_until(has_come, limit)) {
        throw std::runtime_error("no completion came");
    }
    return completion;
}

WorkStatus Side::run(const SendRequest& request, const std::vector<LocalSegment>& segments) {
    post(request, segments);
    return next_completion().status;
}

std::vector<Completion> Side::poll() {
    std::vector<Completion> found(256);
    found.resize(completions->poll(found));
    return found;
}

void Side::start_connecting(const IpAddress& peer, ConnectOptions options) {
    options.remote = {peer, kPort};
    connection = must(host.context->connect(*queue_pair, options, *this));
}

void Side::accept(ConnectRequest& request, const ConnectionOptions& options) {
    connection = must(request.accept(*queue_pair, options, *this));
}

void Side::on_established(ConstBytes private_data) {
    ++establishments;
    peer_data.assign(private_data.begin(), private_data.end());
}

void connect(Side& active, Side& passive, const ConnectOptions& options) {
    const auto listener = must(passive.host.context->listen(
        kPort, [&](std::unique_ptr<ConnectRequest> request) { passive.accept(*request); }));
    active.start_connecting(passive.host.address, options);
    if (!active.host.network.scheduler.run_until(
            [&] { return active.establishments > 0 && passive.establishments > 0; })) {
        throw std::runtime_error("the connection was not established");
    }
}

ScriptedPeer::ScriptedPeer(Network& network, std::string_view address)
    : network_(network),
      link_(must(network.links.attach(ip(address), {.receive_capacity = kGiB}))) {
    link_->set_observer(this);
}

void ScriptedPeer::send(const IpAddress& destination, std::string_view hex, ConstBytes payload) {
    const Buffer headers = from_hex(hex);
    const std::array<ConstBytes, 2> pieces{headers, payload};
    if (!link_->try_send({destination, pieces})) {
        throw std::runtime_error("the scripted peer's link is full");
    }
}

std::vector<Buffer> ScriptedPeer::receive(Duration wait) {
    network_.scheduler.run_for(wait);
    return std::exchange(received_, {});
}

void ScriptedPeer::on_packet(const emu::InboundPacket& packet) {
    received_.emplace_back(packet.bytes.begin(), packet.bytes.end());
}

}  // namespace twinpath::test
