#pragma once

#include "tools/common/signal_watcher.hpp"
#include "tools/host/control.hpp"
#include "tools/host/reexec.hpp"

namespace twinpath::host {

// Takes the control request "restart", and SIGUSR2, and decides whether the restart may happen.
class RestartRequests : Pinned {
public:
    // Called once the installed program has passed its check, and before anybody is answered. If
    // it succeeds there is no way back: the owner must go on to exec.
    using Commit = std::function<Result<void>()>;

    static Result<std::unique_ptr<RestartRequests>> create(EventLoop& loop, Commit commit);

    // Requests that come during one check share its outcome.
    void request(ControlServer::Reply reply);
    bool is_committed() const { return is_committed_; }

private:
    RestartRequests(EventLoop& loop, Commit commit) : loop_(loop), commit_(std::move(commit)) {}
    void on_checked(const Result<void>& verdict);

    EventLoop& loop_;
    Commit commit_;
    bool is_committed_ = false;
    std::vector<ControlServer::Reply> waiting_;
    std::unique_ptr<ProgramCheck> check_;
    std::unique_ptr<tools::SignalWatcher> signals_;
};

}  // namespace twinpath::host
