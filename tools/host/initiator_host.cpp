#include "tools/host/initiator_host.hpp"

#include "tools/host/event_requests.hpp"
#include "tools/host/identity_lock.hpp"
#include "tools/host/reserve_request.hpp"
#include "tools/host/status_json.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::host {
namespace {

srp::Epoch epoch_from_wall_clock() {
    const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
    return srp::Epoch{static_cast<uint64_t>(since_1970 / 1us)};
}

}  // namespace

Result<std::unique_ptr<InitiatorHost>> InitiatorHost::create(EventLoop& loop,
                                                             const InitiatorOptions& options) {
    std::unique_ptr<InitiatorHost> host(new InitiatorHost(loop, options.hcas));
    host->logs_in_ = options.logs_in;
    TWINPATH_TRY(host->start_hcas(options.paths));
    if (options.state_directory) {
        TWINPATH_ASSIGN(host->ledger_, FileLedger::open(*options.state_directory));
    }
    mpio::Options multipath = options.multipath;
    multipath.session.channel.epoch = epoch_from_wall_clock();
    multipath.channels = options.hcas.threads;
    multipath.defers_disks = true;
    TWINPATH_ASSIGN(host->multipath_, mpio::Multipath::create(loop, host->tree_, host->discovery_,
                                                              multipath, host->ledger_.get()));
    host->finder_.emplace(loop, host->discovery_, *host->multipath_);
    for (const PathSpec& path : options.paths) {
        TWINPATH_TRY(host->open_path(path));
    }
    return host;
}

InitiatorHost::InitiatorHost(EventLoop& loop, const HcaSetOptions& options)
    : loop_(loop), hcas_(loop, options), discovery_(loop, tree_) {}

// The ledger passes over what a process still holds, so it is read only after this has waited for a
// killed predecessor to go.
Result<void> InitiatorHost::start_hcas(std::span<const PathSpec> paths) {
    std::vector<IpAddress> addresses;
    std::ranges::transform(paths, std::back_inserter(addresses), &PathSpec::local);
    TWINPATH_TRY(hcas_.start(addresses));
    for (const PathSpec& path : logs_in_ ? paths : std::span<const PathSpec>()) {
        const auto hca = std::ranges::find(hcas_.all(), path.local, &HcaSet::Hca::address);
        const srp::PortId id = path.settings.initiator_id.value_or(
            initiator::default_initiator_id(hca->device->attributes().ca_guid, path.portal));
        TWINPATH_TRY(claim_initiator_id(id, Phase::starting));
    }
    return {};
}

Result<void> InitiatorHost::add_path(const PathSpec& path) {
    Result<void> added = open_path(path);
    close_unused_hcas();
    return added;
}

Result<void> InitiatorHost::open_path(const PathSpec& path) {
    const Result<HcaSet::Hca> hca = hcas_.open(path.local);
    TWINPATH_TRY(hca);
    for (const initiator::PortalStatus& other : discovery_.portals()) {
        if (other.hca == hca->name && other.portal == path.portal) {
            return Error{Errc::in_use, fmt::format("there is a path {} already; give each once",
                                                   initiator::path_id(other.hca, other.portal))};
        }
        // Each login would end the other's.
        if (initiator_id(other.hca, other.portal) == path.settings.initiator_id) {
            return Error{Errc::invalid_argument,
                         "two paths have the same initiator port ID; give each its own"};
        }
    }
    std::shared_ptr<verbs::HcaNode> node = tree_.find_hca(hca->name);
    if (!node) {
        TWINPATH_ASSIGN(node, tree_.add_hca(hca->name, hca->device));
    }
    const std::string id = initiator::path_id(hca->name, path.portal);
    mpio::PathSettings settings = path.settings;
    settings.place = paths_added_++;
    multipath_->set_path_settings(id, settings);
    std::vector<FileDescriptor> claims(logs_in_ ? multipath_->options().channels : 0);
    for (uint32_t channel = 0; channel < claims.size(); ++channel) {
        TWINPATH_ASSIGN(claims[channel],
                        claim_initiator_id(initiator::initiator_id_of_channel(
                                               initiator_id(hca->name, path.portal), channel),
                                           Phase::running));
    }
    TWINPATH_TRY(discovery_.add_portal(node, path.portal, path.target_id));
    identity_claims_[id] = std::move(claims);
    return {};
}

Result<std::vector<initiator::PortalStatus>> InitiatorHost::portals_named(
    const std::string& name) const {
    std::vector<initiator::PortalStatus> portals = discovery_.portals();
    std::erase_if(portals, [&](const initiator::PortalStatus& portal) {
        return name != portal.hca && name != initiator::path_id(portal.hca, portal.portal);
    });
    if (portals.empty()) {
        return Error{Errc::not_found,
                     "there is no path " + quoted_text(name) + "; 'twinpath status' lists them"};
    }
    return portals;
}

Result<void> InitiatorHost::remove_path(const std::string& name) {
    const Result<std::vector<initiator::PortalStatus>> portals = portals_named(name);
    TWINPATH_TRY(portals);
    for (const initiator::PortalStatus& portal : *portals) {
        TWINPATH_TRY(discovery_.remove_portal(portal.hca, portal.portal));
        identity_claims_.erase(initiator::path_id(portal.hca, portal.portal));
    }
    close_unused_hcas();
    return {};
}

void InitiatorHost::close_unused_hcas() {
    const std::vector<initiator::PortalStatus> portals = discovery_.portals();
    for (const HcaSet::Hca& hca : std::vector(hcas_.all())) {
        if (std::ranges::count(portals, hca.name, &initiator::PortalStatus::hca) == 0) {
            // It is not in the tree if its first path was refused, or if it was unplugged.
            [[maybe_unused]] const Result<void> removed = tree_.remove_hca(hca.name);
            hcas_.close(hca.name);
        }
    }
}

srp::PortId InitiatorHost::initiator_id(const std::string& hca, const Endpoint& portal) const {
    const verbs::Guid ca_guid = tree_.find_hca(hca)->device->attributes().ca_guid;
    return multipath_->options()
        .paths.at(initiator::path_id(hca, portal))
        .initiator_id.value_or(initiator::default_initiator_id(ca_guid, portal));
}

mpio::ClaimKey InitiatorHost::claim_key(bool is_shared) const {
    std::map<std::pair<IpAddress, Endpoint>, srp::PortId> ids;
    for (const initiator::PortalStatus& portal : discovery_.portals()) {
        const auto hca = std::ranges::find(hcas_.all(), portal.hca, &HcaSet::Hca::name);
        ids[{hca->address, portal.portal}] = initiator_id(portal.hca, portal.portal);
    }
    const auto& [addresses, id] = *ids.begin();
    return mpio::ClaimKey::of(addresses.first, id, is_shared);
}

void InitiatorHost::handle(const Words& words, const ControlServer::Reply& reply) {
    const std::string& command = words.front();
    const std::span arguments = std::span(words).subspan(1);
    if (command == "status") {
        reply(status_json(*this));
    } else if (command == "events") {
        reply(handle_events(arguments));
    } else if (command == "fault") {
        reply(silent_reply(hcas_.apply_fault(arguments)));
    } else if (command == "path") {
        reply(recorded_reply(words, handle_path(arguments)));
    } else if (command == "reserve" && !arguments.empty()) {
        const Result<mpio::Disk*> disk = finder_->find(arguments[0]);
        if (!disk) {
            return reply(disk.error());
        }
        handle_reserve(**disk, arguments.subspan(1), reply);
    } else if (command == "rescan") {
        multipath_->rescan();
        reply(recorded_reply(words, {}));
    } else if (command == "policy" && arguments.size() == 1) {
        const Result<mpio::Policy> policy = mpio::parse_policy(arguments.front());
        if (!policy) {
            return reply(policy.error());
        }
        multipath_->set_policy(*policy);
        reply(recorded_reply(words, {}));
    } else {
        reply(Error{Errc::unsupported, "an initiator does not take " + quoted_text(command) +
                                           "; name a target's socket with --control"});
    }
}

Result<void> InitiatorHost::handle_path(std::span<const std::string> words) {
    if (words.size() > 2 && words[0] == "set") {
        return change_path(words[1], words.subspan(2));
    }
    const std::string action = words.size() == 2 ? words[0] : "";
    if (action == "add") {
        const Result<PathSpec> path = PathSpec::parse(words[1]);
        TWINPATH_TRY(path);
        return add_path(*path);
    }
    if (action == "remove") {
        return remove_path(path_named(words[1]));
    }
    if (action == "fail") {
        return multipath_->disable_path(path_named(words[1]));
    }
    if (action == "reinstate") {
        return multipath_->reinstate_path(path_named(words[1]));
    }
    return Error{Errc::invalid_argument, "that is not a path command; see 'twinpath path --help'"};
}

// A path may also be named as it was given: LOCAL_IP,TARGET_IP.
std::string InitiatorHost::path_named(const std::string& name) const {
    if (const Result<PathSpec> path = PathSpec::parse(name)) {
        const auto hca = std::ranges::find(hcas_.all(), path->local, &HcaSet::Hca::address);
        if (hca != hcas_.all().end()) {
            return initiator::path_id(hca->name, path->portal);
        }
    }
    return name;
}

Result<void> InitiatorHost::change_path(const std::string& name,
                                        std::span<const std::string> settings) {
    const Result<std::vector<initiator::PortalStatus>> portals = portals_named(path_named(name));
    TWINPATH_TRY(portals);
    for (const initiator::PortalStatus& portal : *portals) {
        const std::string id = initiator::path_id(portal.hca, portal.portal);
        mpio::PathSettings changed = multipath_->options().paths.at(id);
        for (const std::string& setting : settings) {
            TWINPATH_TRY(apply_path_setting(setting, changed));
        }
        multipath_->set_path_settings(id, changed);
    }
    return {};
}

}  // namespace twinpath::host
