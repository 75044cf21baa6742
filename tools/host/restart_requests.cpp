#include "tools/host/restart_requests.hpp"

#include <csignal>

#include "transport/io/log.hpp"

namespace twinpath::host {

Result<std::unique_ptr<RestartRequests>> RestartRequests::create(EventLoop& loop, Commit commit) {
    std::unique_ptr<RestartRequests> requests(new RestartRequests(loop, std::move(commit)));
    const auto on_signal = [self = requests.get()] {
        self->request([](const Result<std::string>&) {});
    };
    TWINPATH_ASSIGN(requests->signals_, tools::SignalWatcher::create(loop, {SIGUSR2}, on_signal));
    return requests;
}

void RestartRequests::request(ControlServer::Reply reply) {
    if (is_committed_) {
        return reply(std::string());
    }
    waiting_.push_back(std::move(reply));
    if (check_) {
        return;
    }
    auto check = ProgramCheck::start(loop_, std::bind_front(&RestartRequests::on_checked, this));
    if (!check) {
        return on_checked(check.error());
    }
    check_ = *std::move(check);
}

void RestartRequests::on_checked(const Result<void>& verdict) {
    const Result<void> outcome = verdict ? commit_() : verdict;
    is_committed_ = static_cast<bool>(outcome);
    if (!outcome) {
        log::error("{}", outcome.error().message);
    }
    check_.reset();
    for (const ControlServer::Reply& reply : std::exchange(waiting_, {})) {
        reply(silent_reply(outcome));
    }
}

}  // namespace twinpath::host
