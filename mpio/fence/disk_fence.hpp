#pragma once

#include <list>

#include "mpio/disk/fragment.hpp"
#include "mpio/fence/drains.hpp"
#include "mpio/fence/relogins.hpp"
#include "transport/io/events.hpp"

namespace twinpath::mpio {

// Holds one disk's in-doubt writes until their originals can no longer land.
class DiskFence : Pinned {
public:
    // `on_fenced` gets the fragments that may now be retried, if any are left.
    DiskFence(Scheduler& scheduler, events::Sink& events, const Options& options, std::string wwid,
              const DiskPaths& paths, Relogins& relogins, Drains& drains,
              std::function<void(IntrusiveList<Fragment>&)> on_fenced);

    // The method that would be used now; never automatic.
    FenceMethod method() const;

    void hold(Fragment& fragment, const initiator::Login& login);
    // For writes that nobody waits for, such as those that an earlier process left behind.
    void inherit_doubt(const initiator::Login& login);
    // For a lost command that changes no data.
    void add_doubt(const initiator::Login& login) { doubt_for(login); }
    // Hands over the held fragments that have expired. Their doubt stays.
    void give_up_on(const std::function<bool(const Fragment&)>& has_expired,
                    IntrusiveList<Fragment>& expired);

    // True while a write that nobody waits for could still land on top of a new one.
    bool blocks_writes() const;
    // True if paths reach the disk, but none leads to the target that holds a write in doubt.
    bool is_out_of_reach() const;
    bool has_doubt() const { return !doubts_.empty(); }
    bool doubts(const srp::Nexus& nexus) const;
    bool doubts(const initiator::Login& login) const;
    std::vector<initiator::Login> doubted_logins() const;

    // Call when a path, a relogin or a drain has changed.
    void advance_soon();
    void forget(const DiskPath& path);

private:
    struct Doubt {
        initiator::Login login;
        Instant packets_dead_at;
        Instant began;
        std::string path_id;  // empty if no path of this process has that nexus
        std::optional<Endpoint> portal;
        IntrusiveList<Fragment> held;
        bool blocks_writes = false;
        bool was_slow_before = false;  // its path failed
        bool needs_reset = false;
        bool covered_by_reset = false;  // by the one in flight
    };

    enum class ResetState { idle, quiescing, sent };

    Doubt& doubt_for(const initiator::Login& login);
    void advance();
    bool came_through(const Doubt& doubt, const Endpoint& portal) const;
    bool leads_to_node_of(const Doubt& doubt, const DiskPath& path) const;
    bool try_relogin(const Doubt& doubt);
    bool try_drain(const Doubt& doubt);
    void put_off_next_login(const Doubt& doubt);
    bool are_packets_dead(const Doubt& doubt) const;
    DiskPath* next_answering_path(const std::function<bool(const DiskPath&)>& is_suitable);
    void advance_reset();
    void finish_reset(bool done);
    void release(const std::function<bool(const Doubt&)>& is_fenced);

    Scheduler& scheduler_;
    events::Sink& events_;
    const Options& options_;
    std::string wwid_;
    const DiskPaths& paths_;
    Relogins& relogins_;
    Drains& drains_;
    std::function<void(IntrusiveList<Fragment>&)> on_fenced_;
    std::list<Doubt> doubts_;
    Timer advance_;
    size_t rotation_ = 0;

    ResetState reset_state_ = ResetState::idle;
    DiskPath* reset_path_ = nullptr;
    Instant quiesce_deadline_;
    Instant next_reset_;
};

}  // namespace twinpath::mpio
