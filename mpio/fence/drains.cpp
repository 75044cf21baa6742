#include "mpio/fence/drains.hpp"

namespace twinpath::mpio {
namespace {

using Finding = DrainChecks::Finding;

// Every disk with a write in doubt calls for a question. A busy target queues them ahead of the
// very teardown that they ask about, so they thin out as the drain goes on.
Duration question_interval(Duration age_of_drain) {
    constexpr Duration kShortest = 2ms;
    constexpr Duration kLongest = 25ms;
    constexpr int kIntervalsInAge = 5;
    return std::clamp(age_of_drain / kIntervalsInAge, kShortest, kLongest);
}

}  // namespace

Drains::Drains(Scheduler& scheduler, std::function<void()> on_change)
    : scheduler_(scheduler),
      report_(scheduler, on_change),
      checks_(scheduler, std::move(on_change)) {}

DrainReach Drains::reach_of(const MonitoredPath& monitored, const MonitoredPaths& all) {
    const initiator::Login& login = monitored.path->login();
    if (login.connections.empty()) {
        return DrainReach::nowhere;
    }
    const Finding own = checks_.find(login.connections.front(), *monitored.path);
    bool is_known_to_all = true;
    for (const auto& other : all) {
        if (other->path->is_active() && own != Finding::unknown &&
            other->path->login().nexus.target.guid == login.nexus.target.guid) {
            is_known_to_all &=
                checks_.find(login.connections.front(), *other->path) != Finding::unknown;
        }
    }
    if (own != Finding::known) {
        return own == Finding::pending ? DrainReach::unchecked : DrainReach::nowhere;
    }
    return is_known_to_all ? DrainReach::all_portals : DrainReach::own_portal;
}

// The portal that had the connection need only show that it keeps quiet about those that it has.
Finding Drains::find(const verbs::ConnectionName& connection, const initiator::Path& via) {
    const std::vector<verbs::ConnectionName>& own = via.login().connections;
    if (own.empty()) {
        return Finding::unknown;
    }
    return checks_.find(connection.peer == via.portal().address ? own.front() : connection, via);
}

bool Drains::has_reached(const initiator::Login& login, Progress progress) const {
    return !login.connections.empty() &&
           std::ranges::all_of(login.connections, [&](const verbs::ConnectionName& connection) {
               const auto drain = drains_.find(connection);
               return drain != drains_.end() && drain->second.progress >= progress;
           });
}

bool Drains::is_fenced(const initiator::Login& login) const {
    return has_reached(login, Progress::drained);
}

bool Drains::is_disconnected(const initiator::Login& login) const {
    return has_reached(login, Progress::disconnected);
}

bool Drains::may_work(const initiator::Login& login, const initiator::Path& via) {
    return !login.connections.empty() &&
           std::ranges::none_of(login.connections, [&](const verbs::ConnectionName& connection) {
               return drains_[connection].progress != Progress::drained &&
                      find(connection, via) == Finding::unknown;
           });
}

void Drains::fence(const initiator::Login& login, const initiator::Path& via) {
    for (const verbs::ConnectionName& connection : login.connections) {
        if (drains_[connection].progress != Progress::drained &&
            find(connection, via) == Finding::known) {
            ask(connection, via);
        }
    }
}

void Drains::ask(const verbs::ConnectionName& connection, const initiator::Path& via) {
    using Question = verbs::ConnectionQuery::Question;
    Drain& drain = drains_[connection];
    const Instant now = scheduler_.now();
    if (now < drain.next_question) {
        return;
    }
    drain.began = std::min(drain.began, now);
    drain.next_question = now + question_interval(now - drain.began);
    if (!drain.queries.contains(&via)) {
        auto query = verbs::ConnectionQuery::open(
            *via.hca().context, via.portal().address, connection,
            [this, &drain](Question answered) { on_answer(drain, answered); });
        if (!query) {
            return;
        }
        drain.queries.emplace(&via, *std::move(query));
    }
    verbs::ConnectionQuery& query = *drain.queries.at(&via);
    // Linux sends its first reply through the dead port, and answers only a repeat where it came
    // in.
    if (drain.progress == Progress::connected) {
        query.ask(Question::end_it);
    }
    query.ask(Question::is_it_forgotten);
}

void Drains::on_answer(Drain& drain, verbs::ConnectionQuery::Question answered) {
    using Question = verbs::ConnectionQuery::Question;
    if (answered == Question::is_it_forgotten) {
        drain.progress = Progress::drained;
        drain.queries.clear();
        report_.schedule();
    } else if (answered == Question::end_it) {
        drain.progress = Progress::disconnected;
    }
}

void Drains::abandon_attempts_via(const initiator::Path& via) {
    checks_.abandon_checks_via(via);
    for (auto& [connection, drain] : drains_) {
        drain.queries.erase(&via);
    }
}

void Drains::forget_all_but(const std::set<verbs::ConnectionName>& connections) {
    checks_.forget_all_but(connections);
    std::erase_if(drains_, [&](const auto& entry) { return !connections.contains(entry.first); });
}

}  // namespace twinpath::mpio
