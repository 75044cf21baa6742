#pragma once

#include <list>

#include "tools/host/sliced_replies.hpp"
#include "tools/stack/specs.hpp"

namespace twinpath::stack {

class InitiatorHost;

// Answers discover and doctor, which cannot have an address while this process does. A path that
// is attached is shown as it is, since a second login would end the first. Any other is tried by a
// read-only stack of its own, on the same HCA, so that it cannot join a disk that is in use.
class Surveys : Pinned {
public:
    Surveys(EventLoop& loop, const InitiatorHost& owner, host::SlicedReplies& replies);
    ~Surveys();

    // "survey PATH TIME" gives a status with that path in it, or else {"problem": MESSAGE}.
    void survey(std::span<const std::string> words, const host::ControlServer::Reply& reply);
    // "initiator-id PATH" gives the ID that the path has, or would have.
    Result<std::string> initiator_id(std::span<const std::string> words) const;

private:
    struct Trial {
        PathSpec path;
        std::shared_ptr<InitiatorHost> host;
        Instant start;
        Instant deadline;
        std::vector<host::ControlServer::Reply> replies;
    };

    std::optional<srp::PortId> attached_id(const PathSpec& path) const;
    Result<void> start_trial(const PathSpec& path, Duration timeout,
                             const host::ControlServer::Reply& reply);
    bool is_over(const Trial& trial) const;
    void look_at_trials();
    std::optional<uint32_t> expected_mtu(const PathSpec& path) const;

    EventLoop& loop_;
    const InitiatorHost& owner_;
    host::SlicedReplies& replies_;
    std::list<Trial> trials_;
    Timer next_look_;
};

}  // namespace twinpath::stack
