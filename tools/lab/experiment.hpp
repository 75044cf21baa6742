#pragma once

#include "tools/lab/injector.hpp"
#include "tools/lab/player.hpp"
#include "tools/lab/report/report.hpp"

namespace twinpath::lab {

// A new one, short enough to type in again.
uint64_t pick_seed();

struct ExperimentOptions {
    // Without either, faults can still be injected, but nothing is recorded and nothing costs.
    bool is_recorded() const { return scenario || !reports.empty(); }

    std::optional<Scenario> scenario;
    std::vector<ReportFile> reports;
    uint64_t seed = 0;
    TargetAccess target;
};

// The lab's part in one attach: it injects faults, by request or from a scenario, records what
// becomes of one disk, and judges.
class Experiment : Pinned {
public:
    // While one exists, requests are not the workload's: the disk is being unmounted.
    class Intermission : Pinned {
    public:
        explicit Intermission(std::optional<Experiment>& experiment);
        ~Intermission();

    private:
        Recorder* recorder_;
        bool was_running_;
    };

    Experiment(EventLoop& loop, stack::InitiatorHost& host, std::vector<stack::PathSpec> paths,
               ExperimentOptions options);

    ~Experiment();

    // Starts the clock. The disk must outlive this.
    void start(mpio::Disk& disk);

    // Call it after every pass of the loop.
    void observe();

    // Takes "fault ...", "settle", and "note TEXT passed|failed" for the verdict of a check.
    // Returns false for any other request. "settle" replies "waiting" while a scenario has steps
    // left; then it releases all that is held, and replies once that has had time to land.
    bool handle(const host::Words& words, const host::ControlServer::Reply& reply);

    // For when the workload has succeeded. Runs the loop until the scenario has ended, or, if it
    // has no end, until its last faults have passed.
    void wind_down(const std::function<bool()>& is_cancelled);

    // Empty if nothing was recorded. `command` and `status`, if it has ended, are those of --run.
    std::optional<Report> conclude(const std::optional<std::string>& command,
                                   std::optional<int> status);

private:
    void inject(const Fault& fault, const Injector::Done& done);
    void play_to_the_end(const std::function<bool()>& is_cancelled);
    void probe_paths() const;
    void settle(const host::ControlServer::Reply& reply);
    bool has_steps_left() const { return is_playing_ && !player_->is_endless(); }

    EventLoop& loop_;

    ExperimentOptions options_;
    mpio::Disk* disk_ = nullptr;
    std::string fence_;
    std::chrono::system_clock::time_point started_at_;
    Observation observation_;
    std::optional<Recorder> recorder_;
    std::optional<Player> player_;
    bool is_playing_ = false;
    std::vector<std::string> notes_;
    std::optional<std::string> failed_check_;
    std::vector<host::ControlServer::Reply> settling_;
    Timer settled_;
    Injector injector_;  // last, since its callbacks use the rest
};

}  // namespace twinpath::lab
