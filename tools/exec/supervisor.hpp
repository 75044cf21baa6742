#pragma once

#include "tools/exec/trial.hpp"
#include "tools/host/event_requests.hpp"

namespace twinpath::exec {

struct SupervisorOptions {
    std::vector<IpAddress> addresses;  // if there is none, the first free one on loopback
    std::optional<std::string> capture_file;
    uint32_t dscp = 0;
    std::string control_path;
    std::string command;
    lab::ExperimentOptions experiment;
};

// Stands between the user and the HCAs of a program: it answers the control socket, passes faults
// on, and runs the scenario.
class Supervisor : Pinned {
public:
    static Result<std::unique_ptr<Supervisor>> start(EventLoop& loop, SupervisorOptions options);

    std::vector<IpAddress> addresses() const;

    // Runs the loop.
    void serve_until(const std::function<bool()>& done);
    // For when the program has ended. After a success the scenario first runs to its end. Empty if
    // nothing was to be recorded.
    std::optional<lab::Report> conclude(int status, const std::function<bool()>& is_cancelled);

private:
    Supervisor(EventLoop& loop, SupervisorOptions options);

    Result<void> add_hca(const IpAddress& address);
    Result<void> add_free_hca();
    void on_hca_wanted(std::function<void()> lend);

    void handle(const host::Words& words, const host::ControlServer::Reply& reply);
    void inject(lab::Fault fault, const lab::Player::Done& done);
    std::string status_json() const;

    EventLoop& loop_;
    SupervisorOptions options_;
    Random random_;
    host::EventHistory events_;
    host::SlicedReplies replies_;
    std::vector<std::unique_ptr<LentHca>> hcas_;
    std::optional<Trial> trial_;
    std::function<void()> first_loan_;
    Timer first_steps_taken_;
    std::unique_ptr<host::ControlServer> control_;
};

}  // namespace twinpath::exec
