#pragma once

#include "mpio/fence/drain_checks.hpp"
#include "mpio/health/monitored_path.hpp"

namespace twinpath::mpio {

// Fences logins of Linux's targets, for all disks at once. It disconnects a dead path's connection
// through a live one, and asks until the target has forgotten that connection, which it does only
// when all its commands have ended.
class Drains : Pinned {
public:
    // `on_change` comes from the scheduler, after a check or a drain has ended.
    Drains(Scheduler& scheduler, std::function<void()> on_change);

    // Checks an active path's connection at the portals of its target, or tells what was found.
    DrainReach reach_of(const MonitoredPath& monitored, const MonitoredPaths& all);

    bool is_fenced(const initiator::Login& login) const;
    // Whether the target takes no more packets of that login, though its commands may still run.
    bool is_disconnected(const initiator::Login& login) const;
    // False if the login cannot be drained through this path. True includes "not known yet".
    bool may_work(const initiator::Login& login, const initiator::Path& via);
    // Asks at most once. Call it again and again until the login is fenced.
    void fence(const initiator::Login& login, const initiator::Path& via);

    void abandon_attempts_via(const initiator::Path& via);
    void forget_all_but(const std::set<verbs::ConnectionName>& connections);

private:
    enum class Progress { connected, disconnected, drained };

    struct Drain {
        Progress progress = Progress::connected;
        Instant began = Instant::max();
        Instant next_question = Instant::min();
        std::map<const initiator::Path*, std::unique_ptr<verbs::ConnectionQuery>> queries;
    };

    DrainChecks::Finding find(const verbs::ConnectionName& connection, const initiator::Path& via);
    bool has_reached(const initiator::Login& login, Progress progress) const;
    void ask(const verbs::ConnectionName& connection, const initiator::Path& via);
    void on_answer(Drain& drain, verbs::ConnectionQuery::Question answered);

    Scheduler& scheduler_;
    Deferred report_;
    DrainChecks checks_;
    std::map<verbs::ConnectionName, Drain> drains_;
};

}  // namespace twinpath::mpio
