#include "tools/host/restart_requests.hpp"

#include <sys/signalfd.h>

#include <csignal>

#include "transport/io/log.hpp"

namespace twinpath::host {

Result<std::unique_ptr<RestartRequests>> RestartRequests::create(EventLoop& loop, Commit commit) {
    sigset_t restarts;
    sigemptyset(&restarts);
    sigaddset(&restarts, SIGUSR2);
    // It stays blocked through the exec, so one that comes meanwhile waits for the successor.
    pthread_sigmask(SIG_BLOCK, &restarts, nullptr);
    FileDescriptor signals(signalfd(-1, &restarts, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!signals) {
        return system_error(errno, "cannot watch for signals", "raise the limit on open files");
    }
    return std::unique_ptr<RestartRequests>(
        new RestartRequests(loop, std::move(commit), std::move(signals)));
}

RestartRequests::RestartRequests(EventLoop& loop, Commit commit, FileDescriptor signals)
    : loop_(loop),
      commit_(std::move(commit)),
      signals_(std::move(signals)),
      watcher_(loop, signals_.get(), [this] { take_signals(); }) {}

void RestartRequests::take_signals() {
    signalfd_siginfo signal{};
    while (read(signals_.get(), &signal, sizeof(signal)) > 0) {
        request([](const Result<std::string>&) {});
    }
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
