#include "test/support/stack.hpp"

#include <iterator>
#include <sstream>

#include "hca_emu/hca.hpp"
#include "transport/io/log.hpp"

namespace twinpath::test {
namespace {

constexpr uint8_t kPortsPerHost = 2;
constexpr uint8_t kFirstTargetAddress = 100;

std::vector<std::string> split(const std::string& words) {
    std::istringstream stream(words);
    return {std::istream_iterator<std::string>(stream), {}};
}

std::string hca_name(size_t index) {
    return "hca" + std::to_string(index);
}

}  // namespace

void SimHca::fault(const std::string& words) const {
    link->inject(must(emu::parse_link_fault(split(words))));
}

void SimTarget::fault(const std::string& words) const {
    must(service->inject_fault(must(target::parse_target_fault(split(words)))));
}

TestStore& SimTarget::add_lun(uint32_t number, uint64_t size,
                              const target::LunOptions& lun_options) {
    stores[number] = std::make_shared<TestStore>(size, ++next_wwid_seed);
    if (service) {
        must(service->add_lun(number, stores[number], lun_options));
    }
    return *stores[number];
}

std::vector<mpio::OpenNexus> MemoryLedger::leftovers() {
    std::vector<mpio::OpenNexus> left;
    left.reserve(entries.size());
    for (const auto& [nexus, entry] : entries) {
        left.push_back(entry);
    }
    return left;
}

Result<void> MemoryLedger::record(const mpio::OpenNexus& entry) {
    entries[entry.login.nexus] = entry;
    return {};
}

void MemoryLedger::erase(const mpio::OpenNexus& entry) {
    if (!ignores_erase) {
        entries.erase(entry.login.nexus);
    }
}

mpio::MonitoredPath& SimHost::path(size_t hca) const {
    for (const auto& monitored : multipath->paths()) {
        if (monitored->path->hca().device == hcas.at(hca).device) {
            return *monitored;
        }
    }
    throw std::runtime_error(hca_name(hca) + " has no path");
}

size_t SimHost::active_paths() const {
    size_t count = 0;
    for (const auto& monitored : multipath->paths()) {
        count += monitored->path->is_active() ? 1 : 0;
    }
    return count;
}

size_t SimHost::live_mappings() const {
    size_t count = 0;
    for (const auto& hca : tree.hcas()) {
        count += hca->dma_adapter().live_mappings();
    }
    return count;
}

void SimHost::fault_all(const std::string& words) const {
    for (const SimHca& hca : hcas) {
        hca.fault(words);
    }
}

void SimHost::clear_faults() const {
    for (const SimHca& hca : hcas) {
        hca.link->clear();
    }
}

void Io::on_complete(mpio::IoStatus outcome) {
    EXPECT_FALSE(status) << "a request completed twice";
    status = outcome;
}

Stack::Stack(uint64_t seed) : network(scheduler, seed), random(seed), target(make_target(0)) {
    const bool is_verbose = std::getenv("TWINPATH_TEST_LOG") != nullptr;
    log::configure("test", is_verbose ? log::Level::debug : log::Level::off);
}

void Stack::start() {
    if (target.stores.empty()) {
        target.add_lun(0, kDiskSize);
    }
    if (!target.service) {
        serve(target);
    }
    host = make_host(1);
    await_paths(kPortsPerHost);
}

SimHca Stack::make_hca(uint8_t subnet, uint8_t number) {
    const IpAddress address = IpAddress::from_v4(0x0a000000U | subnet << 8 | number);
    auto link = std::make_unique<emu::FaultyLink>(
        scheduler, must(network.attach(address, link_options)), random.next());
    SimHca hca{.link = link.get()};
    hca.device = emu::create_hca(scheduler, std::move(link), {.seed = random.next()});
    return hca;
}

SimTarget Stack::make_target(uint8_t number) {
    SimTarget made{.options = {.guid = verbs::Guid{0x7000U + number}},
                   .next_wwid_seed = uint64_t{number} << 32};
    for (uint8_t port = 0; port < kPortsPerHost; ++port) {
        made.ports.push_back(make_hca(port, kFirstTargetAddress + number));
    }
    return made;
}

void Stack::serve(SimTarget& which) {
    which.service.reset();
    which.service = must(target::Target::create(scheduler, which.options));
    for (size_t port = 0; port < which.ports.size(); ++port) {
        const auto limits = which.port_limits.try_emplace(port, which.options.limits).first->second;
        must(which.service->add_port(which.ports[port].device, srp::kDefaultServicePort, limits));
    }
    for (const auto& [number, backing] : which.stores) {
        must(which.service->add_lun(number, backing));
    }
}

std::unique_ptr<SimHost> Stack::make_host(uint8_t number) {
    auto made = std::make_unique<SimHost>(scheduler);
    made->multipath = must(mpio::Multipath::create(scheduler, made->tree, made->discovery, options,
                                                   number == 1 ? &ledger : nullptr));
    for (uint8_t port = 0; port < kPortsPerHost; ++port) {
        made->hcas.push_back(make_hca(port, number));
        plug_in(*made, port);
    }
    return made;
}

void Stack::plug_in(SimHost& into, size_t hca) {
    const auto node = must(into.tree.add_hca(hca_name(hca), into.hcas.at(hca).device));
    must(into.discovery.add_portal(node, target.ports.at(hca).portal()));
}

void Stack::kill_host() {
    host->fault_all("cut");
    ledger.ignores_erase = true;
    host.reset();
    ledger.ignores_erase = false;
}

void Stack::await(const std::function<bool()>& condition, Duration limit) {
    if (!scheduler.run_until(condition, limit)) {
        throw std::runtime_error("waited in vain");
    }
}

void Stack::await_paths(size_t count) {
    await([&] { return host->active_paths() == count; });
}

Duration Stack::time_until(const std::function<bool()>& condition, Duration limit) {
    const Instant began = scheduler.now();
    await(condition, limit);
    return scheduler.now() - began;
}

Io& Stack::submit(mpio::Operation operation, uint64_t offset, uint64_t length,
                  mpio::BlockDevice* to) {
    Io& io = ios.emplace_back();
    io.operation = operation;
    io.offset = offset;
    io.length = length;
    if (operation == mpio::Operation::read || operation == mpio::Operation::write) {
        io.data.resize(length);
        io.buffer = io.data.data();
    }
    (to != nullptr ? *to : disk()).submit(io);
    return io;
}

Io& Stack::submit_write(uint64_t offset, const Buffer& data, mpio::BlockDevice* to) {
    // Nothing is sent before the scheduler runs.
    Io& io = submit(mpio::Operation::write, offset, data.size(), to);
    copy_bytes(data, io.data);
    return io;
}

mpio::IoStatus Stack::finish(const Io& io, Duration limit) {
    await([&] { return io.status.has_value(); }, limit);
    return *io.status;
}

mpio::IoStatus Stack::write(uint64_t offset, const Buffer& data, mpio::BlockDevice* to) {
    return finish(submit_write(offset, data, to));
}

mpio::IoStatus Stack::flush() {
    return finish(submit(mpio::Operation::flush, 0, 0));
}

Buffer Stack::read(uint64_t offset, size_t length, mpio::BlockDevice* from) {
    Io& io = submit(mpio::Operation::read, offset, length, from);
    return finish(io) == mpio::IoStatus::ok ? std::move(io.data) : Buffer{};
}

}  // namespace twinpath::test
