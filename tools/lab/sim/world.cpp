#include "tools/lab/sim/world.hpp"

#include "transport/io/text.hpp"

namespace twinpath::sim {
namespace {

std::vector<std::string> split_at_spaces(std::string_view text) {
    std::vector<std::string> words;
    while (!text.empty()) {
        words.emplace_back(text.substr(0, text.find(' ')));
        text.remove_prefix(std::min(words.back().size() + 1, text.size()));
    }
    return words;
}

}  // namespace

std::string hca_name(size_t index) {
    return "hca" + std::to_string(index);
}

void SimHca::fault(const std::string& words) const {
    link->inject(unwrap(emu::parse_link_fault(split_at_spaces(words))));
}

void SimTarget::start(Scheduler& scheduler, events::Sink& events) {
    service.reset();
    // No two targets have one address at one time.
    const uint64_t place = ports.empty() ? 0 : stable_hash(bytes_of(ports[0].portal().address.gid));
    const auto time = static_cast<uint64_t>(scheduler.now().time_since_epoch().count());
    options.instance = Random(Random(place ^ time).next() + ++starts).next() | 1;
    service = unwrap(target::Target::create(scheduler, events, options));
    for (size_t port = 0; port < ports.size(); ++port) {
        const auto limits = port_limits.try_emplace(port, options.limits).first->second;
        unwrap(service->add_port(ports[port].device, srp::kDefaultServicePort, limits));
    }
}

void SimTarget::fault(const std::string& words) const {
    unwrap(service->inject_fault(unwrap(target::parse_target_fault(split_at_spaces(words)))));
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

void MemoryLedger::release(const mpio::OpenNexus& entry, const std::set<std::string>& wwids_left) {
    if (ignores_release) {
        return;
    }
    entries[entry.login.nexus] = {entry.login, wwids_left};
    if (wwids_left.empty()) {
        entries.erase(entry.login.nexus);
    }
}

void SimHost::plug_in(size_t hca, std::span<const SimHca> ports) {
    const auto node = unwrap(tree.add_hca(hca_name(hca), hcas.at(hca).device));
    for (const SimHca& port : ports) {
        unwrap(discovery.add_portal(node, port.portal()));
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

void crash(std::unique_ptr<SimHost>& host, MemoryLedger& ledger) {
    host->fault_all("cut");
    ledger.ignores_release = true;
    host->multipath->shut_down();
    host.reset();
    ledger.ignores_release = false;
}

SimHca World::make_hca(uint8_t subnet, uint8_t number, std::shared_ptr<emu::Siblings> siblings) {
    const IpAddress address = IpAddress::from_v4(0x0a000000U | subnet << 8 | number);
    auto faulty = std::make_unique<emu::FaultyLink>(
        scheduler, unwrap(network.attach(address, link_options)), random.next());
    SimHca hca{.link = faulty.get()};
    std::unique_ptr<emu::Link> link = std::move(faulty);
    if (tap) {
        link = std::make_unique<TappedLink>(std::move(link), tap);
    }
    hca.device = emu::create_hca(
        scheduler, std::move(link),
        {.seed = random.next(), .first_psn = first_psn, .siblings = std::move(siblings)});
    return hca;
}

std::vector<SimHca> World::make_hcas(size_t count, uint8_t number) {
    std::vector<SimHca> hcas;
    hcas.reserve(count);
    const auto siblings = std::make_shared<emu::Siblings>();
    for (size_t subnet = 0; subnet < count; ++subnet) {
        hcas.push_back(make_hca(static_cast<uint8_t>(subnet), number, siblings));
    }
    return hcas;
}

std::unique_ptr<SimHost> World::make_host(std::vector<SimHca> hcas, const mpio::Options& options,
                                          mpio::Ledger* ledger, mpio::DiskMemories* memories) {
    auto host = std::make_unique<SimHost>(scheduler);
    host->hcas = std::move(hcas);
    host->multipath = unwrap(mpio::Multipath::create(scheduler, events, host->tree, host->discovery,
                                                     options, ledger, memories));
    return host;
}

}  // namespace twinpath::sim
