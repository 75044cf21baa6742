#pragma once

#include <map>

#include "initiator/path.hpp"

namespace twinpath::mpio {

// Fences logins by logging in again, for all disks at once: any login of a nexus that succeeds
// proves that those with lower epochs have ended, and can overwrite nothing that is sent later.
class Relogins : Pinned {
public:
    // `is_sole_target` is as in srp::LoginRequest.
    Relogins(Scheduler& scheduler, bool is_sole_target, std::function<void()> on_change);
    ~Relogins();

    bool is_fenced(const initiator::Login& login) const;
    // Whether the target has turned such a login down.
    bool was_refused(const srp::Nexus& nexus) const;

    // Logs in with the dead login's nexus, from `via`'s HCA to its portal. Does nothing while an
    // attempt runs.
    void fence(const initiator::Login& login, const initiator::Path& via);
    // A path's own login fences its earlier ones.
    void note_login(const initiator::Login& login);
    void abandon_attempts_via(const initiator::Path& via);

private:
    class Attempt;

    struct NexusState {
        srp::Epoch fenced_below{};
        bool refused = false;
        Instant next_attempt;
        std::unique_ptr<Attempt> attempt;
    };

    Scheduler& scheduler_;
    bool is_sole_target_;
    std::function<void()> on_change_;
    std::map<srp::Nexus, NexusState> nexuses_;
};

}  // namespace twinpath::mpio
