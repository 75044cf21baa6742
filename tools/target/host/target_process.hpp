#pragma once

#include "tools/host/restart_requests.hpp"
#include "tools/target/host/target_host.hpp"

namespace twinpath::target {

// A target with its control socket, from its start until it stops or restarts.
class TargetProcess : Pinned {
public:
    static Result<std::unique_ptr<TargetProcess>> start(EventLoop& loop,
                                                        const TargetHostOptions& options,
                                                        const std::string& control_path);
    // Whether a program with these options could take over from the parent of this process.
    static Result<void> check_succession(const TargetHostOptions& options);

    const TargetHost& host() const { return *host_; }
    bool is_successor() const { return is_successor_; }

    // Runs the loop until it is told to stop, and then stops. On a restart it does not return.
    Result<void> serve_until(const std::function<bool()>& stop_requested);

private:
    explicit TargetProcess(EventLoop& loop) : loop_(loop) {}

    void handle(const host::Words& words, const host::ControlServer::Reply& reply);
    Result<void> commit_to_restart();
    Result<void> stop();
    Error restart();

    EventLoop& loop_;
    bool is_successor_ = false;
    std::string control_path_;
    host::Bequest bequest_;
    std::map<uint32_t, FileDescriptor> held_images_;
    std::unique_ptr<host::ControlServer> control_;
    std::unique_ptr<host::RestartRequests> restarts_;
    std::unique_ptr<TargetHost> host_;
};

}  // namespace twinpath::target
