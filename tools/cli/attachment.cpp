#include "tools/cli/attachment.hpp"

#include <csignal>

#include "tools/common/service_manager.hpp"
#include "tools/daemon/daemon.hpp"
#include "tools/host/directories.hpp"
#include "transport/io/log.hpp"
#include "transport/io/units.hpp"

namespace twinpath::cli {
namespace {

using daemon::Daemon;

// For the command to end after SIGTERM.
constexpr Duration kCommandPatience = 2s;
// After a restart has begun, applications wait for this too.
constexpr Duration kReplyPatience = 20ms;

// Runs the loop for a Daemon, and adds what only the program has: signals, the ready line, the
// command of --run, and experiments.
class AttachRun : Pinned {
public:
    AttachRun(Foreground& foreground, AttachmentOptions options)
        : foreground_(foreground), loop_(foreground.loop()), options_(std::move(options)) {}

    Result<int> run() {
        TWINPATH_ASSIGN(hand_over_signal_, tools::SignalWatcher::create(
                                               loop_, {SIGUSR2}, [this] { daemon_->hand_over(); }));
        TWINPATH_ASSIGN(
            daemon_,
            Daemon::create(loop_, options_.daemon,
                           {.on_request = std::bind_front(&AttachRun::handle, this),
                            .on_unmounting = std::bind_front(&AttachRun::note_unmounting, this)}));
        run_daemon_until([this] { return daemon_->has_started(); });
        const Result<void> started = daemon_->has_started() ? begin_service() : daemon_->outcome();
        started ? serve() : stop();
        if (daemon_->ending() == Daemon::Ending::restarting) {
            return restart();
        }
        return started ? conclude() : started.error();
    }

private:
    // Or until it has ended.
    void run_daemon_until(const std::function<bool()>& done) {
        const auto has_new_signal = [this] {
            return foreground_.signals_received() > signals_seen_;
        };
        while (!daemon_->ending() && !done()) {
            if (has_new_signal()) {
                ++signals_seen_;
                end_command();
                daemon_->stop();
            }
            loop_.run_until([&] {
                if (experiment_ && !is_unmounting_) {
                    experiment_->observe();
                }
                return has_new_signal() || daemon_->ending() || done();
            });
        }
    }

    Result<void> begin_service() {
        if (mpio::Disk* disk = daemon_->default_disk();
            disk != nullptr && options_.experiment.is_recorded()) {
            experiment().start(*disk);
        }
        log::flush();
        announce(own_output(), ready_line());
        tools::notify_service_manager("READY=1");
        return options_.command ? start_command() : Result<void>{};
    }

    void serve() {
        run_daemon_until([this] { return command_status_ && !is_unmounting_; });
        if (daemon_->ending()) {
            // The command may itself have asked for that, so it gets to finish.
            loop_.run_until(
                [this] { return !command_ || command_status_ || foreground_.stop_requested(); });
            return end_command();
        }
        if (command_status_ == 0 && experiment_) {
            experiment_->wind_down(
                [this] { return foreground_.stop_requested() || is_unmounting_; });
        }
        stop();
    }

    void stop() {
        run_daemon_until([this] { return !is_unmounting_; });
        if (!daemon_->ending()) {
            daemon_->stop();
        }
        run_daemon_until([] { return false; });
    }

    // Destroying the daemon frees its addresses at once.
    Error restart() {
        const host::Bequest bequest = daemon_->bequest();
        send_last_replies();
        experiment_.reset();
        daemon_.reset();
        return host::exec_installed_program(bequest);
    }

    void send_last_replies() {
        loop_.run_until([this] { return daemon_->has_answered_all(); }, kReplyPatience);
    }

    Result<int> conclude() {
        send_last_replies();
        const Result<void> stopped = daemon_->outcome();
        Result<int> verdict = report(stopped);
        const Result<void> outcome = stopped && !verdict ? verdict.error() : stopped;
        if (command_status_.value_or(0) == 0) {
            TWINPATH_TRY(outcome);
            return verdict;
        }
        if (!outcome) {
            log::error("{}", outcome.error().message);
        }
        return *command_status_;
    }

    lab::Experiment& experiment() {
        if (!experiment_) {
            experiment_.emplace(loop_, daemon_->host(), options_.daemon.initiator.paths,
                                options_.experiment);
        }
        return *experiment_;
    }

    void note_unmounting(bool is_unmounting) {
        is_unmounting_ = is_unmounting;
        intermission_.reset();
        if (is_unmounting) {
            intermission_.emplace(experiment_);
        }
    }

    std::FILE* own_output() const { return options_.command ? stderr : stdout; }

    // Gives the exit status that the verdict calls for.
    Result<int> report(const Result<void>& stopped) {
        std::optional<lab::Report> report =
            experiment_ ? experiment_->conclude(options_.command, command_status_) : std::nullopt;
        if (!report && options_.experiment.is_recorded()) {
            return Error{Errc::rejected,
                         "it was stopped before the disk was ready, so nothing was tested"};
        }
        if (!report) {
            return 0;
        }
        if (!stopped) {
            report->outcomes.push_back({"the disk is detached cleanly", 0,
                                        lab::Outcome::Status::failed, stopped.error().message});
        }
        TWINPATH_TRY(publish(*report, options_.experiment.reports, own_output()));
        return report->passed() ? 0 : 1;
    }

    // Name and value of each place where the disk can be reached.
    std::vector<std::pair<std::string, std::string>> places() const {
        const daemon::Export* exported = daemon_->default_export();
        const daemon::ExportSpec spec =
            exported != nullptr ? exported->spec() : daemon::ExportSpec{};
        return {{"NBD", daemon_->nbd_uri()},
                {"DEVICE", exported != nullptr ? exported->device_path() : ""},
                {"MOUNT", spec.mount_dir ? host::absolute_path(*spec.mount_dir) : ""},
                {"FILE", spec.file ? host::absolute_path(*spec.file) : ""},
                {"CONTROL", host::absolute_path(daemon_->control_path())}};
    }

    std::string ready_line() const {
        std::string line = "ready";
        if (const mpio::Disk* disk = daemon_->default_disk()) {
            line += fmt::format(" wwid={} size={}", disk->wwid(), disk->geometry().size);
        }
        for (const auto& [name, value] : places()) {
            if (!value.empty()) {
                line += fmt::format(" {}={}", lower_case(name), value);
            }
        }
        return line;
    }

    Result<void> start_command() {
        // At a terminal it must stay in the foreground group, or it could not read.
        tools::SpawnOptions spawn{.argv = {"/bin/sh", "-c", *options_.command},
                                  .environment = options_.environment,
                                  .own_process_group = isatty(STDIN_FILENO) == 0,
                                  .parent_death_signal = SIGTERM};
        for (const auto& [name, value] : places()) {
            spawn.environment.push_back(fmt::format("TWINPATH_{}={}", name, value));
        }
        // So that "twinpath" in the command is this very program.
        const std::string program = host::own_program();
        const char* path = std::getenv("PATH");
        spawn.environment.push_back(fmt::format("PATH={}:{}", program.substr(0, program.rfind('/')),
                                                path != nullptr ? path : "/usr/bin:/bin"));
        TWINPATH_ASSIGN(command_, tools::ChildProcess::spawn(loop_, spawn, [this](int status) {
                            command_status_ = status;
                        }));
        return {};
    }

    bool handle(const host::Words& words, const Daemon::Reply& reply) {
        const std::string& request = words.front();
        if (request == "exports" && daemon_->has_started()) {
            reply(places_for_check());
            return true;
        }
        return (request == "fault" || request == "settle" || request == "note") &&
               experiment().handle(words, reply);
    }

    std::string places_for_check() const {
        const daemon::Export* exported = daemon_->default_export();
        const mpio::Disk* disk = daemon_->default_disk();
        const std::optional<uint32_t> lun =
            disk != nullptr ? srp::number_of(disk->identity().lun) : std::nullopt;
        const bool is_scratch = lun && options_.scratch_luns.contains(*lun) &&
                                (exported == nullptr || !exported->spec().mount_dir);
        return fmt::format(
            "{}\n{}\n{}\n", daemon_->nbd_uri(),
            exported != nullptr ? exported->spec().file.value_or(exported->device_path()) : "",
            is_scratch ? "scratch" : "kept");
    }

    void end_command() {
        for (const int signal : {SIGTERM, SIGKILL}) {
            if (command_ && !command_status_) {
                command_->send_signal(signal);
                loop_.run_until([this] { return command_status_.has_value(); }, kCommandPatience);
            }
        }
    }

    Foreground& foreground_;
    EventLoop& loop_;
    AttachmentOptions options_;
    unsigned signals_seen_ = 0;
    bool is_unmounting_ = false;
    std::optional<int> command_status_;
    std::unique_ptr<tools::SignalWatcher> hand_over_signal_;
    // The command goes last: one that waits on the disk ends only once the disk has gone.
    std::unique_ptr<tools::ChildProcess> command_;
    std::unique_ptr<Daemon> daemon_;
    std::optional<lab::Experiment> experiment_;
    std::optional<lab::Experiment::Intermission> intermission_;
};

}  // namespace

Result<int> run_attachment(Foreground& foreground, AttachmentOptions options) {
    options.daemon.initiator.hcas = foreground.hca_options();
    options.daemon.waits_for_target = tools::has_service_manager() && !options.daemon.is_transient;
    options.daemon.command_line = host::command_line();
    return AttachRun(foreground, std::move(options)).run();
}

}  // namespace twinpath::cli
