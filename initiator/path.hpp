#pragma once

#include "initiator/login_terms.hpp"
#include "initiator/lun_watch.hpp"
#include "transport/verbs/device_tree.hpp"

namespace twinpath::initiator {

enum class PathState {
    connecting,
    scanning,  // logged in, and checking disks and MTU
    active,
    waiting,  // for the next attempt
    disabled,
};

// One login of a nexus, which is what a fence ends.
struct Login {
    bool operator==(const Login&) const = default;

    srp::Nexus nexus;
    srp::Epoch epoch{};
    bool can_be_fenced_by_relogin = false;
    // What a drain has to end: one, or several if this stands for an earlier process's logins.
    // Empty if that is not known, or not needed.
    std::vector<verbs::ConnectionName> connections;
};

class Path;

// None of these may fail, disable or destroy the path.
class PathObserver {
public:
    virtual void on_logged_in(Path& path) = 0;
    // The path is active, and luns() is fresh. An error takes it down again.
    virtual Result<void> on_scanned(Path& path) = 0;
    // An active path went down. Its commands have all finished.
    virtual void on_down(Path& path) = 0;
    virtual void on_login_rejected(Path& path, srp::LoginRejectReason reason) = 0;
    virtual void on_unit_attention(Path& path, srp::Lun lun, scsi::SenseCode code) = 0;
    virtual void on_deferred_error(Path& path, srp::Lun lun) = 0;
    virtual void on_room(Path& path) = 0;
    // The path is busy, or has just sent a keep-alive, so its silence is worth watching.
    virtual void on_expecting_answers(Path& path) = 0;

protected:
    ~PathObserver() = default;
};

// "hca0/192.0.2.1:5555", and for further channels "hca0/192.0.2.1:5555+1" and so on.
std::string path_id(const std::string& hca, const Endpoint& portal, uint32_t channel = 0);

// An ID that is the same after a restart, and differs for each HCA and portal.
srp::PortId default_initiator_id(verbs::Guid ca_guid, const Endpoint& portal);

// Whether `id` is such an ID, or that of a further channel, for this portal.
bool is_default_id_for(const Endpoint& portal, srp::PortId id);

// Each channel is a nexus of its own, so that fencing one leaves the others alone.
srp::PortId initiator_id_of_channel(srp::PortId first, uint32_t channel);
bool differ_only_in_channel(srp::PortId first, srp::PortId second);

// One connection from one HCA to one target port. It reconnects by itself, on the same HCA, but
// knows no other path and never sends a command twice.
class Path final : SessionObserver, Pinned {
public:
    // `options.channel` gives the portal, the nexus, and an epoch that logins start above.
    Path(Scheduler& scheduler, events::Sink& events, std::shared_ptr<verbs::HcaNode> hca,
         const SessionOptions& options, PathObserver& observer, uint32_t channel = 0);
    // Commands end as lost.
    ~Path();

    const verbs::HcaNode& hca() const { return *hca_; }
    const Endpoint& portal() const { return options_.channel.portal; }
    const std::string& id() const { return id_; }
    // Its own ID, that of the first channel of its kind, or the name of its HCA.
    bool goes_by(std::string_view name) const;

    PathState state() const { return state_; }
    bool is_active() const { return state_ == PathState::active; }
    // The latest login that succeeded. Its nexus is valid from the start.
    const Login& login() const { return login_; }
    srp::Epoch latest_epoch() const { return options_.channel.epoch; }
    uint64_t login_count() const { return login_count_; }
    const std::optional<Error>& last_error() const { return last_error_; }
    // As of the latest scan.
    const Inventory& inventory() const { return inventory_; }
    const std::vector<scsi::LunInfo>& luns() const { return inventory_.luns; }

    // Only while active.
    Session& session() const { return *session_; }
    // True from a change of the target's LUNs until they have been scanned again.
    bool doubts_luns() const { return luns_in_doubt_; }
    // How many commands would be sent at once.
    size_t room_for(srp::Lun lun) const { return luns_in_doubt_ ? 0 : session_->room_for(lun); }
    void submit(Command& command);
    void rescan();
    // Rescans, and on the way asks a standby port to become optimized for that disk.
    void activate_port_for(const std::string& wwid);

    // Drops the connection, ends its commands, and starts reconnecting.
    void fail(const Error& reason);
    // The same for an active path whose probes pass and whose data does not.
    void fail_for_stuck_data();
    void disable();
    // Ends a wait between attempts, or a disable().
    void connect_now();
    // Lengthens a wait between attempts, if there is one.
    void connect_no_sooner_than(Instant when);

private:
    void connect();
    void start_scan();
    void finish_scan(Result<Inventory> inventory);
    void become_active();
    void keep_alive();
    void give_up_on_scan();
    void reconnect_after(const Error& reason);
    void go_down(PathState next, const Error& reason);

    void on_logged_in() override;
    void on_unit_attention(srp::Lun lun, scsi::SenseCode code) override;
    void on_deferred_error(srp::Lun lun) override { observer_.on_deferred_error(*this, lun); }
    void on_room() override;
    void on_session_closed(const srp::ChannelFailure& failure) override;

    Scheduler& scheduler_;
    events::Sink& events_;
    std::shared_ptr<verbs::HcaNode> hca_;
    SessionOptions options_;  // with the epoch and the terms of the latest attempt
    LoginTerms terms_;
    PathObserver& observer_;
    std::string id_;

    PathState state_ = PathState::waiting;
    Login login_;
    uint64_t login_count_ = 0;
    std::optional<Error> last_error_;
    Inventory inventory_;

    std::unique_ptr<Session> session_;
    std::unique_ptr<LunScan> scan_;
    std::vector<std::unique_ptr<LunScan>> scans_with_reads_;
    std::unique_ptr<LunWatch> watch_;  // while active
    bool is_scanning_ = false;
    bool scan_again_ = false;
    bool luns_in_doubt_ = false;
    bool scan_is_outdated_ = false;  // the LUNs changed while it ran
    std::set<std::string> wwids_to_activate_;
    Deferred start_scan_;
    Timer scan_later_;

    Timer reconnect_;
    Duration reconnect_delay_{};
    Instant active_since_;
    Timer keep_alive_;
    bool is_busy_ = false;
};

}  // namespace twinpath::initiator
