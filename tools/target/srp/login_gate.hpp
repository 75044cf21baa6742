#pragma once

#include <list>
#include <map>

#include "tools/target/srp/channel.hpp"

namespace twinpath::target {

// Decides logins, fences the channels that they supersede, and owns the channels.
// The rules are those of srp::Epoch.
class LoginGate : Pinned {
public:
    explicit LoginGate(Services& services);

    void on_request(Port& port, std::unique_ptr<verbs::ConnectRequest> request);

    std::list<Channel>& channels() { return channels_; }
    const std::list<Channel>& channels() const { return channels_; }
    size_t held_logins() const { return held_.size(); }

private:
    struct HeldLogin {
        Login login;
        std::unique_ptr<verbs::ConnectRequest> request;
        bool ended_channels = false;
    };

    // The target port ID is always the same, so the initiator's names a nexus.
    struct NexusRecord {
        std::optional<srp::Epoch> highest_epoch;
        ChannelId last_login{};
    };

    std::optional<srp::LoginRejectReason> check(const Login& login) const;
    NexusRecord& record_of(const Login& login);
    void forget_one_nexus();
    void hold(HeldLogin held);
    void settle();
    bool try_to_answer(HeldLogin& held);
    bool supersedes(const Login& login, const Login& earlier) const;
    bool has_room_for(const Login& login) const;
    void limit_fence_connections(const IpAddress& peer);
    void accept(HeldLogin& held);
    void reject(HeldLogin& held, srp::LoginRejectReason reason, std::string_view cause,
                std::optional<srp::Epoch> latest_epoch = std::nullopt);
    void reject_as_stale(HeldLogin& held, srp::Epoch latest_epoch);

    Services& services_;
    uint64_t logins_seen_ = 0;
    std::map<srp::PortId, NexusRecord> nexuses_;
    Deferred settle_later_;
    std::list<HeldLogin> held_;
    std::list<Channel> channels_;
};

}  // namespace twinpath::target
