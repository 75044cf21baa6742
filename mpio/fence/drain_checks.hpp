#pragma once

#include <map>
#include <set>

#include "initiator/path.hpp"
#include "transport/verbs/connection_query.hpp"

namespace twinpath::mpio {

// Finds out which portals know which connections. Any host says that it has forgotten a connection
// that it never had, so its word counts only once it has been seen to keep quiet about that one.
class DrainChecks : Pinned {
public:
    enum class Finding { pending, known, unknown };

    // `on_change` comes from the scheduler, when find() may have more to say.
    DrainChecks(Scheduler& scheduler, std::function<void()> on_change);
    ~DrainChecks();

    // Of the portal that `via` leads to. It starts a check through that path if one is due.
    Finding find(const verbs::ConnectionName& connection, const initiator::Path& via);

    void abandon_checks_via(const initiator::Path& via);
    void forget_all_but(const std::set<verbs::ConnectionName>& connections);

private:
    class Check;

    struct Record {
        Finding finding = Finding::pending;
        Instant valid_until;
    };

    using Subject = std::pair<verbs::ConnectionName, IpAddress>;

    void conclude(const Subject& subject, const Record& record);

    Scheduler& scheduler_;
    Deferred report_;
    Timer report_expiry_;
    std::map<Subject, Record> records_;
    std::map<IpAddress, std::unique_ptr<Check>> running_;  // one at a time for each portal
};

}  // namespace twinpath::mpio
