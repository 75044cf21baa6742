#include "tools/stack/initiator_host.hpp"

#include "initiator/event_kinds.hpp"
#include "mpio/event_kinds.hpp"
#include "tools/host/directories.hpp"
#include "tools/host/event_requests.hpp"
#include "tools/stack/identity_lock.hpp"
#include "tools/stack/reserve_request.hpp"
#include "tools/stack/status_json.hpp"
#include "transport/io/files.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::stack {
namespace {

srp::Epoch epoch_from_wall_clock() {
    const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
    return srp::Epoch{static_cast<uint64_t>(since_1970 / 1us)};
}

// The machine is part of the name, so that a clone does not take the original's claims for its own.
std::string claimant_file_name(std::span<const PathSpec> paths) {
    std::set<std::string> parts;
    for (const PathSpec& path : paths) {
        parts.insert(fmt::format("{},{},{}", path.follows_route ? "" : path.local.to_string(),
                                 path.portal.to_string(),
                                 path.settings.initiator_id.value_or(srp::PortId{}).to_string()));
    }
    std::string all =
        read_first_line("/etc/machine-id") + read_first_line("/proc/sys/kernel/hostname");
    for (const std::string& part : parts) {
        all += " " + part;
    }
    return fmt::format("{:016x}.claimant", stable_hash(text_bytes(all)));
}

}  // namespace

Result<std::unique_ptr<InitiatorHost>> InitiatorHost::create(EventLoop& loop,
                                                             const InitiatorOptions& options) {
    std::unique_ptr<InitiatorHost> host(new InitiatorHost(loop, options.hcas));
    host->logs_in_ = options.logs_in;
    std::vector<PathSpec> paths = options.paths;
    follow_routes(paths, options.hcas);
    for (const host::HcaSet::Hca& hca : options.borrowed_hcas) {
        host->hcas_.borrow(hca);
    }
    const Result<std::vector<std::string>> hca_names = host->start_hcas(
        paths, options.borrowed_hcas.empty() ? host::Phase::starting : host::Phase::running);
    TWINPATH_TRY(hca_names);
    if (options.state_directory) {
        TWINPATH_ASSIGN(host->ledger_, FileLedger::open(*options.state_directory));
        if (std::ranges::any_of(paths, &PathSpec::follows_route)) {
            host->claimant_file_ = *options.state_directory + "/" + claimant_file_name(paths);
        }
    }
    mpio::Options multipath = options.multipath;
    multipath.session.channel.epoch = epoch_from_wall_clock();
    multipath.channels = options.hcas.threads;
    multipath.defers_disks = true;
    TWINPATH_ASSIGN(host->multipath_,
                    mpio::Multipath::create(loop, host->events_, host->tree_, host->discovery_,
                                            multipath, host->ledger_.get(), options.memories));
    host->finder_.emplace(loop, std::bind_front(&InitiatorHost::portals, host.get()),
                          *host->multipath_);
    for (size_t index = 0; index < paths.size(); ++index) {
        TWINPATH_TRY(host->start_path(paths[index], (*hca_names)[index]));
    }
    if (!host->claimant_file_ && !host->discovery_.portals().empty()) {
        host->given_claimant_ = host->first_path();
    }
    return host;
}

InitiatorHost::InitiatorHost(EventLoop& loop, const host::HcaSetOptions& options)
    : loop_(loop),
      events_{initiator::kEventKinds, mpio::kEventKinds},
      hcas_(loop, options),
      discovery_(loop, tree_),
      routes_(loop, hcas_, *this),
      long_replies_(loop),
      surveys_(loop, *this, long_replies_) {}

// Gives the name of each path's HCA. The ledger passes over what a process still holds, so it is
// read only after this has waited for a killed predecessor to go.
Result<std::vector<std::string>> InitiatorHost::start_hcas(std::span<const PathSpec> paths,
                                                           host::Phase phase) {
    std::vector<std::string> names;
    std::map<IpAddress, std::string> named;
    std::vector<IpAddress> addresses;
    size_t reserved = 0;
    for (const PathSpec& path : paths) {
        const std::string next_name = host::HcaSet::name_of(named.size() + reserved);
        if (path.lacks_route()) {
            hcas_.reserve_name(names.emplace_back(next_name));
            ++reserved;
        } else {
            names.push_back(named.try_emplace(path.local, next_name).first->second);
            addresses.push_back(path.local);
        }
    }
    TWINPATH_TRY(hcas_.start(addresses));
    for (const PathSpec& path : paths) {
        const auto hca = std::ranges::find(hcas_.all(), path.local, &host::HcaSet::Hca::address);
        if (logs_in_ && hca != hcas_.all().end()) {
            const srp::PortId id = path.settings.initiator_id.value_or(
                initiator::default_initiator_id(hca->device->attributes().ca_guid, path.portal));
            TWINPATH_TRY(claim_initiator_id(id, phase));
        }
    }
    return names;
}

Result<void> InitiatorHost::start_path(PathSpec path, const std::string& hca) {
    path.settings.place = paths_added_++;
    if (path.follows_route && routes_.is_unsettled(path.portal)) {
        return Error{Errc::in_use,
                     "there is a path to " + path.portal.to_string() + " already; give each once"};
    }
    std::optional<Error> problem;
    if (path.lacks_route()) {
        const Result<IpAddress> local = local_address_for(path.portal.address, hcas_.options());
        problem = local ? Error{Errc::unreachable, "its route has only just come; try again"}
                        : local.error();
        if (problem->code != Errc::unreachable || hcas_.all().empty() || !logs_in_) {
            return *problem;
        }
        multipath_->set_path_settings(initiator::path_id(hca, path.portal), path.settings);
    } else {
        TWINPATH_TRY(open_path(path));
    }
    if (path.follows_route) {
        routes_.follow(path, hca, problem);
    }
    return {};
}

Result<void> InitiatorHost::add_path(const PathSpec& path) {
    PathSpec placed = path;
    placed.settings.place = paths_added_++;
    if (path.follows_route) {
        TWINPATH_ASSIGN(placed.local, local_address_for(path.portal.address, hcas_.options()));
    }
    Result<void> added = open_path(placed);
    close_unused_hcas();
    return added;
}

Result<std::string> InitiatorHost::reopen(const PathSpec& path, const std::string& former_id) {
    PathSpec moved = path;
    moved.settings = multipath_->options().paths.at(former_id);
    const Result<void> opened = open_path(moved);
    close_unused_hcas();
    TWINPATH_TRY(opened);
    return std::ranges::find(hcas_.all(), path.local, &host::HcaSet::Hca::address)->name;
}

Result<void> InitiatorHost::close(const std::string& hca, const Endpoint& portal) {
    TWINPATH_TRY(discovery_.remove_portal(hca, portal));
    identity_claims_.erase(initiator::path_id(hca, portal));
    close_unused_hcas();
    return {};
}

bool InitiatorHost::has_logged_in(const std::string& id) const {
    return std::ranges::any_of(multipath_->paths(), [&](const auto& monitored) {
        return monitored->path->goes_by(id) && monitored->path->login_count() > 0;
    });
}

std::vector<initiator::PortalStatus> InitiatorHost::portals() const {
    std::vector<initiator::PortalStatus> all = discovery_.portals();
    std::ranges::move(routes_.waiting(), std::back_inserter(all));
    std::ranges::sort(all, {}, [this](const initiator::PortalStatus& portal) {
        return multipath_->options().paths.at(initiator::path_id(portal.hca, portal.portal)).place;
    });
    return all;
}

Result<void> InitiatorHost::open_path(const PathSpec& path) {
    const Result<host::HcaSet::Hca> hca = hcas_.open(path.local);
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
    multipath_->set_path_settings(id, path.settings);
    std::vector<FileDescriptor> claims(logs_in_ ? multipath_->options().channels : 0);
    for (uint32_t channel = 0; channel < claims.size(); ++channel) {
        TWINPATH_ASSIGN(claims[channel],
                        claim_initiator_id(initiator::initiator_id_of_channel(
                                               initiator_id(hca->name, path.portal), channel),
                                           host::Phase::running));
    }
    TWINPATH_TRY(discovery_.add_portal(node, path.portal, path.target_id));
    identity_claims_[id] = std::move(claims);
    return {};
}

Result<std::vector<initiator::PortalStatus>> InitiatorHost::portals_named(
    const std::string& name) const {
    std::vector<initiator::PortalStatus> named = portals();
    std::erase_if(named, [&](const initiator::PortalStatus& portal) {
        return name != portal.hca && name != initiator::path_id(portal.hca, portal.portal);
    });
    if (named.empty()) {
        return Error{Errc::not_found,
                     "there is no path " + quoted_text(name) + "; 'twinpath status' lists them"};
    }
    return named;
}

Result<void> InitiatorHost::remove_path(const std::string& name) {
    const Result<std::vector<initiator::PortalStatus>> portals = portals_named(name);
    TWINPATH_TRY(portals);
    for (const initiator::PortalStatus& portal : *portals) {
        if (!routes_.forget(initiator::path_id(portal.hca, portal.portal))) {
            TWINPATH_TRY(close(portal.hca, portal.portal));
        }
    }
    return {};
}

void InitiatorHost::close_unused_hcas() {
    const std::vector<initiator::PortalStatus> portals = discovery_.portals();
    for (const host::HcaSet::Hca& hca : std::vector(hcas_.all())) {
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
    const Claimant claimant = given_claimant_ ? *given_claimant_ : lasting_claimant(first_path());
    return mpio::ClaimKey::of(claimant.local, claimant.initiator, is_shared);
}

Claimant InitiatorHost::first_path() const {
    std::map<std::pair<IpAddress, Endpoint>, srp::PortId> ids;
    for (const initiator::PortalStatus& portal : discovery_.portals()) {
        const auto hca = std::ranges::find(hcas_.all(), portal.hca, &host::HcaSet::Hca::name);
        ids[{hca->address, portal.portal}] = initiator_id(portal.hca, portal.portal);
    }
    const auto& [addresses, id] = *ids.begin();
    return {addresses.first, addresses.second, id};
}

// A claim that a crash has left must be known as ours, whichever routes there are after the boot.
Claimant InitiatorHost::lasting_claimant(const Claimant& present) const {
    if (!claimant_file_) {
        return present;
    }
    const Result<std::string> text = read_file(*claimant_file_, 4 * kKiB, "");
    const std::optional<Claimant> earlier = text ? Claimant::parse(*text) : std::nullopt;
    if (earlier &&
        (std::ranges::count(hcas_.all(), earlier->local, &host::HcaSet::Hca::address) > 0 ||
         routes_.is_unsettled(earlier->portal))) {
        return *earlier;
    }
    if (const Result<void> kept = host::replace_state_file(*claimant_file_, present.text());
        !kept) {
        log::warning("{}", kept.error().message);
    }
    return present;
}

void InitiatorHost::handle(const host::Words& words, const host::ControlServer::Reply& reply) {
    const std::string& command = words.front();
    const std::span arguments = std::span(words).subspan(1);
    if (command == "status") {
        long_replies_.send(status_slices(*this), reply);
    } else if (command == "events") {
        host::send_events(events_, arguments, long_replies_, reply);
    } else if (command == "survey") {
        surveys_.survey(arguments, reply);
    } else if (command == "initiator-id") {
        reply(surveys_.initiator_id(arguments));
    } else if (command == "fault") {
        reply(host::silent_reply(hcas_.apply_fault(arguments, events_)));
    } else if (command == "path") {
        reply(host::recorded_reply(events_, words, handle_path(arguments)));
    } else if (command == "reserve" && !arguments.empty()) {
        const Result<mpio::Disk*> disk = finder_->find(arguments[0]);
        if (!disk) {
            return reply(disk.error());
        }
        handle_reserve(**disk, arguments.subspan(1), reply);
    } else if (command == "rescan") {
        multipath_->rescan();
        reply(host::recorded_reply(events_, words, {}));
    } else if (command == "policy" && arguments.size() == 1) {
        const Result<mpio::Policy> policy = mpio::parse_policy(arguments.front());
        if (!policy) {
            return reply(policy.error());
        }
        multipath_->set_policy(*policy);
        reply(host::recorded_reply(events_, words, {}));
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

// A path may also be named as it was given: [LOCAL_IP,]TARGET_IP.
std::string InitiatorHost::path_named(const std::string& name) const {
    const Result<PathSpec> path = PathSpec::parse(name);
    if (!path) {
        return name;
    }
    const auto hca = std::ranges::find(hcas_.all(), path->local, &host::HcaSet::Hca::address);
    if (hca != hcas_.all().end()) {
        return initiator::path_id(hca->name, path->portal);
    }
    const std::vector<initiator::PortalStatus> all = portals();
    if (path->follows_route &&
        std::ranges::count(all, path->portal, &initiator::PortalStatus::portal) == 1) {
        return initiator::path_id(
            std::ranges::find(all, path->portal, &initiator::PortalStatus::portal)->hca,
            path->portal);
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

}  // namespace twinpath::stack
