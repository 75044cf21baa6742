#include "tools/target/srp/login_gate.hpp"

#include <fmt/core.h>

#include <set>

#include "tools/target/event_kinds.hpp"

namespace twinpath::target {
namespace {

using Reason = srp::LoginRejectReason;

// Limits on logins that wait, and on the connections of those that only fence. Neither may be
// refused for want of channels, so beyond these the oldest makes way. They are below a provider's
// backlog of undecided requests, so that one stuck store cannot keep everyone from logging in.
constexpr size_t kMaxTransientPerPeer = 64;
constexpr size_t kMaxTransient = 192;

// The entry that must make way for another from `peer`, if any. `login_of` gives null for those
// that do not count.
template <typename List, typename LoginOf>
auto oldest_in_excess(List& list, const IpAddress& peer, const LoginOf& login_of) {
    const auto counts = [&](const auto& entry) { return login_of(entry) != nullptr; };
    const auto is_of_peer = [&](const auto& entry) {
        return counts(entry) && login_of(entry)->peer == peer;
    };
    if (std::cmp_greater_equal(std::ranges::count_if(list, is_of_peer), kMaxTransientPerPeer)) {
        return std::ranges::find_if(list, is_of_peer);
    }
    if (std::cmp_greater_equal(std::ranges::count_if(list, counts), kMaxTransient)) {
        return std::ranges::find_if(list, counts);
    }
    return list.end();
}

Result<void> check_admission(const TargetOptions& options, const Login& login) {
    const auto check_list = [](const auto& list, const auto& entry) -> Result<void> {
        if (list.empty() || std::ranges::count(list, entry) > 0) {
            return {};
        }
        return Error{Errc::permission_denied,
                     "it is not on the allow-list; to admit it, add --allow " + entry.to_string()};
    };
    TWINPATH_TRY(check_list(options.allowed_addresses, login.peer));
    TWINPATH_TRY(check_list(options.allowed_initiators, login.request.nexus.initiator));
    return options.screen_peer ? options.screen_peer(login.peer) : Result<void>{};
}

bool is_invited(const Services& services, const Visitor& guest) {
    const auto& may_be_guest = services.options.may_be_guest;
    return may_be_guest && !services.server.units_visible_to(guest).empty() &&
           may_be_guest(guest.address);
}

std::string_view describe(Reason reason) {
    switch (reason) {
        case Reason::unknown_target_port:
            return "it names another target port ID";
        case Reason::format_unsupported:
            return "it needs an unknown descriptor format";
        default:
            return "its command size is out of range";
    }
}

}  // namespace

LoginGate::LoginGate(Services& services)
    : services_(services), settle_later_(services.scheduler, [this] { settle(); }) {}

void LoginGate::on_request(Port& port, std::unique_ptr<verbs::ConnectRequest> request) {
    const auto parsed = srp::parse_login_request(request->private_data());
    HeldLogin held{.login = {.id = ChannelId{++logins_seen_},
                             .port = &port,
                             .peer = request->peer(),
                             .request = parsed.value_or(srp::LoginRequest{})},
                   .request = std::move(request)};
    Login& login = held.login;
    if (!parsed) {
        reject(held, Reason::cannot_establish, "it is no SRP login");
        return;
    }
    if (services_.options.fencing) {
        login.epoch = srp::epoch_of(parsed->tag);
    }
    const Result<void> admitted = check_admission(services_.options, login);
    login.visitor = {login.peer, login.request.nexus.initiator, /*is_guest=*/!admitted};
    if (!admitted && !is_invited(services_, login.visitor)) {
        reject(held, Reason::access_denied, admitted.error().message);
        return;
    }
    if (const auto reason = check(login)) {
        reject(held, *reason, describe(*reason));
        return;
    }
    NexusRecord& record = record_of(login);
    if (login.epoch && !login.only_fences() && login.epoch <= record.highest_epoch) {
        reject_as_stale(held, *record.highest_epoch);
        return;
    }
    record.highest_epoch = std::max(record.highest_epoch, login.epoch);
    hold(std::move(held));
}

std::optional<Reason> LoginGate::check(const Login& login) const {
    const TargetOptions& options = services_.options;
    const srp::LoginRequest& request = login.request;
    if (request.nexus.target != srp::PortId{to_underlying(options.guid), options.guid}) {
        return Reason::unknown_target_port;
    }
    if (login.only_fences()) {
        return std::nullopt;
    }
    if ((request.required_formats & ~srp::LoginRequest::kDirectAndIndirect) != 0) {
        return Reason::format_unsupported;
    }
    if (request.max_initiator_iu < kMinIuSize ||
        request.max_initiator_iu > login.port->limits().max_initiator_iu) {
        return Reason::iu_too_large;
    }
    return std::nullopt;
}

LoginGate::NexusRecord& LoginGate::record_of(const Login& login) {
    const srp::PortId& initiator = login.request.nexus.initiator;
    if (!nexuses_.contains(initiator) && nexuses_.size() >= services_.options.max_nexuses) {
        forget_one_nexus();
    }
    NexusRecord& record = nexuses_[initiator];
    record.last_login = login.id;
    return record;
}

// If all are in use the table grows instead, as far as the limits on channels and logins let it.
void LoginGate::forget_one_nexus() {
    std::set<srp::PortId> in_use;
    for (const Channel& channel : channels_) {
        in_use.insert(channel.login().request.nexus.initiator);
    }
    for (const HeldLogin& held : held_) {
        in_use.insert(held.login.request.nexus.initiator);
    }
    auto oldest = nexuses_.end();
    for (auto entry = nexuses_.begin(); entry != nexuses_.end(); ++entry) {
        const bool is_older =
            oldest == nexuses_.end() || entry->second.last_login < oldest->second.last_login;
        if (is_older && !in_use.contains(entry->first)) {
            oldest = entry;
        }
    }
    if (oldest != nexuses_.end()) {
        services_.server.forget_initiator(oldest->first);
        nexuses_.erase(oldest);
    }
}

void LoginGate::hold(HeldLogin held) {
    const auto excess = oldest_in_excess(held_, held.login.peer,
                                         [](const HeldLogin& other) { return &other.login; });
    if (excess != held_.end()) {
        reject(*excess, Reason::insufficient_resources, "too many logins wait for old tasks");
        held_.erase(excess);
    }
    held_.push_back(std::move(held));
    settle();
}

void LoginGate::settle() {
    for (auto held = held_.begin(); held != held_.end();) {
        held = try_to_answer(*held) ? held_.erase(held) : std::next(held);
    }
    channels_.remove_if([](const Channel& channel) { return channel.is_drained(); });
}

bool LoginGate::supersedes(const Login& login, const Login& earlier) const {
    if (login.request.nexus != earlier.request.nexus || earlier.only_fences()) {
        return false;
    }
    if (login.epoch && earlier.epoch) {
        return *earlier.epoch < *login.epoch;
    }
    const bool ends_others = login.epoch || !login.request.multichannel;
    const bool is_in_reach = services_.options.fencing || login.port == earlier.port;
    return ends_others && is_in_reach && earlier.id < login.id;
}

bool LoginGate::try_to_answer(HeldLogin& held) {
    const Login& login = held.login;
    const auto highest_epoch = nexuses_.at(login.request.nexus.initiator).highest_epoch;
    if (login.epoch && !login.only_fences() && login.epoch < highest_epoch) {
        reject_as_stale(held, *highest_epoch);
        return true;
    }
    bool must_wait = false;
    for (Channel& channel : channels_) {
        if (!supersedes(login, channel.login())) {
            continue;
        }
        held.ended_channels = held.ended_channels || channel.is_open();
        if (services_.options.fencing) {
            channel.fence("a later login fenced it");
            must_wait |= login.relies_on_barriers() ? !channel.has_only_barring_tasks()
                                                    : !channel.is_drained();
        } else {
            channel.close("a later login replaced it");
        }
    }
    if (must_wait) {
        return false;
    }
    if (login.only_fences()) {
        limit_fence_connections(login.peer);
    } else if (!has_room_for(login)) {
        reject(held, Reason::insufficient_resources, "the limit on channels is reached");
        return true;
    }
    accept(held);
    return true;
}

bool LoginGate::has_room_for(const Login& login) const {
    uint32_t total = 0;
    uint32_t of_peer = 0;
    for (const Channel& channel : channels_) {
        if (!channel.is_drained() && !channel.login().only_fences()) {
            ++total;
            of_peer += channel.login().peer == login.peer ? 1 : 0;
        }
    }
    return total < services_.options.max_channels &&
           of_peer < services_.options.max_channels_per_peer;
}

void LoginGate::limit_fence_connections(const IpAddress& peer) {
    const auto excess = oldest_in_excess(channels_, peer, [](const Channel& channel) {
        return channel.is_open() && channel.login().only_fences() ? &channel.login() : nullptr;
    });
    if (excess != channels_.end()) {
        channels_.erase(excess);
    }
}

void LoginGate::accept(HeldLogin& held) {
    const Login& login = held.login;
    const bool has_others = std::ranges::any_of(channels_, [&](const Channel& channel) {
        return channel.is_open() && !channel.login().only_fences() &&
               channel.login().request.nexus == login.request.nexus;
    });
    auto other_channels = has_others ? srp::OtherChannels::kept : srp::OtherChannels::none;
    if (held.ended_channels) {
        other_channels = srp::OtherChannels::closed;
    }
    Channel& channel = channels_.emplace_back(services_, login, settle_later_);
    if (const Result<void> accepted = channel.accept(*held.request, other_channels); !accepted) {
        channels_.pop_back();
        reject(held, Reason::insufficient_resources, accepted.error().message);
        return;
    }
    ++(login.only_fences() ? services_.counters.fences : services_.counters.logins);
    services_.events.record(
        kLoginEvent, {login.peer.to_string()},
        fmt::format("port {}: {} from {}, initiator port ID {}", login.port->index(),
                    login.only_fences() ? "fence" : "login", login.peer.to_string(),
                    login.request.nexus.initiator.to_string()));
}

void LoginGate::reject(HeldLogin& held, Reason reason, std::string_view cause,
                       std::optional<srp::Epoch> latest_epoch) {
    const Login& login = held.login;
    ++services_.counters.rejected_logins;
    services_.events.record(
        kLoginRejectedEvent, {login.peer.to_string()},
        fmt::format("port {}: rejected a login from {}, initiator port ID {}: {}",
                    login.port->index(), login.peer.to_string(),
                    login.request.nexus.initiator.to_string(), cause));
    held.request->reject(srp::encode(srp::LoginReject{login.request.tag, reason, latest_epoch}));
}

void LoginGate::reject_as_stale(HeldLogin& held, srp::Epoch latest_epoch) {
    ++services_.counters.stale_logins;
    reject(held, Reason::cannot_establish, "its epoch is stale", latest_epoch);
}

}  // namespace twinpath::target
