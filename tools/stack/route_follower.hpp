#pragma once

#include "initiator/discovery/discovery.hpp"
#include "tools/stack/routes.hpp"

namespace twinpath::stack {

// Keeps paths that were given without a local address on the route to their target, until they have
// logged in. At boot there may be no route at first, or only the default one.
class RouteFollower : Pinned {
public:
    // Paths are named by their IDs.
    class Paths {
    public:
        // Opens it with the settings that path `former_id` had, and gives the name of its HCA.
        virtual Result<std::string> reopen(const PathSpec& path, const std::string& former_id) = 0;
        virtual Result<void> close(const std::string& hca, const Endpoint& portal) = 0;
        virtual bool has_logged_in(const std::string& id) const = 0;

    protected:
        ~Paths() = default;
    };

    RouteFollower(EventLoop& loop, host::HcaSet& hcas, Paths& paths)
        : hcas_(hcas), paths_(paths), next_look_(loop, [this] { look(); }) {}

    // With a `problem` the path is not open, and `hca` is a name that is reserved for it.
    void follow(const PathSpec& path, const std::string& hca, std::optional<Error> problem);
    // Returns whether the path was waiting, and so is not open.
    bool forget(const std::string& id);

    std::vector<initiator::PortalStatus> waiting() const;
    // Whether the local address of the path to this portal may still change.
    bool is_unsettled(const Endpoint& portal) const;

private:
    struct Followed {
        std::string id() const;

        PathSpec path;
        std::string hca;
        std::optional<Error> problem;
    };

    void look();
    void move(Followed& followed, const IpAddress& local);

    host::HcaSet& hcas_;
    Paths& paths_;
    std::vector<Followed> followed_;
    Timer next_look_;
};

}  // namespace twinpath::stack
