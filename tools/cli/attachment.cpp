#include "tools/cli/attachment.hpp"

#include <csignal>

#include "tools/common/service_manager.hpp"
#include "tools/host/directories.hpp"
#include "transport/io/log.hpp"
#include "transport/io/units.hpp"

namespace twinpath::cli {
namespace {

// For the command to end after SIGTERM.
constexpr Duration kCommandPatience = 2s;

class Attachment : Pinned {
public:
    Attachment(Foreground& foreground, AttachmentOptions options)
        : foreground_(foreground), loop_(foreground.loop()), options_(std::move(options)) {}

    Result<int> run() {
        const Result<void> started = start();
        const Result<void> stopped = started ? serve() : stop(true);
        if (!started && !foreground_.stop_requested()) {
            return started.error();
        }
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

private:
    struct DetachRequest {
        bool force = false;
        host::ControlServer::Reply reply;
    };

    Result<void> start() {
        const auto is_cancelled = [this] { return foreground_.stop_requested(); };
        TWINPATH_ASSIGN(control_,
                        host::ControlServer::create(loop_, options_.control_path,
                                                    std::bind_front(&Attachment::handle, this)));
        TWINPATH_ASSIGN(host_, stack::InitiatorHost::create(loop_, options_.initiator));
        experiment_.emplace(loop_, *host_, options_.initiator.paths, options_.experiment);
        mpio::Disk* disk = nullptr;
        TWINPATH_ASSIGN(disk, wait_for_disk(is_cancelled));
        front_ends_.emplace(loop_, host_->multipath(), options_.exports);
        TWINPATH_TRY(
            front_ends_->start(disk, host_->claim_key(options_.exports.is_shared), is_cancelled));
        if (disk != nullptr) {
            const std::optional<uint32_t> lun = srp::number_of(disk->identity().lun);
            is_scratch_ =
                lun && options_.scratch_luns.contains(*lun) && !options_.exports.mount_dir;
            experiment_->start(*disk);
        }
        log::flush();
        announce(own_output(), ready_line(disk));
        tools::notify_service_manager("READY=1");
        return options_.command ? start_command() : Result<void>{};
    }

    // Null if several disks could be the default, and nothing needs one.
    Result<mpio::Disk*> wait_for_disk(const stack::DiskFinder::Cancelled& is_cancelled) {
        Result<mpio::Disk*> disk = host_->disks().wait_for(
            {options_.disk, options_.exports.overwrite}, options_.connect_timeout, is_cancelled);
        const bool needs_one = !options_.disk.empty() || options_.exports.needs_kernel_disk() ||
                               options_.command || options_.experiment.is_recorded();
        if (disk || disk.error().code != Errc::in_use || needs_one) {
            return disk;
        }
        log::warning("there is no default export, so NBD clients must name a WWID: {}",
                     disk.error().message);
        return nullptr;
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
        log::flush();
        std::fputs(lab::as_summary(*report).c_str(), own_output());
        for (const lab::ReportFile& file : options_.experiment.reports) {
            TWINPATH_TRY(file.write(*report));
        }
        return report->passed() ? 0 : 1;
    }

    // Name and value of each place where the disk can be reached.
    std::vector<std::pair<std::string, std::string>> places() const {
        const auto& mount_dir = options_.exports.mount_dir;
        return {{"NBD", front_ends_->nbd_uri()},
                {"DEVICE", front_ends_->device_path()},
                {"MOUNT", mount_dir ? host::absolute_path(*mount_dir) : ""},
                {"CONTROL", host::absolute_path(options_.control_path)}};
    }

    std::string ready_line(const mpio::Disk* disk) const {
        std::string line = "ready";
        if (disk != nullptr) {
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

    void handle(const host::Words& words, const host::ControlServer::Reply& reply) {
        if (words.front() == "exports" && front_ends_) {
            return reply(fmt::format("{}\n{}\n{}\n", front_ends_->nbd_uri(),
                                     front_ends_->device_path(), is_scratch_ ? "scratch" : "kept"));
        }
        if (experiment_->handle(words, reply)) {
            return;
        }
        if (words.front() != "detach") {
            return host_->handle(words, reply);
        }
        if (detach_ || is_stopping_) {
            return reply(Error{Errc::in_use, "it is stopping already; wait for that"});
        }
        detach_ = {words.back() == "force", reply};
    }

    Result<void> serve() {
        for (;;) {
            const auto must_stop = [this] { return foreground_.stop_requested() || detach_; };
            loop_.run_until([&] {
                experiment_->observe();
                return must_stop() || command_status_;
            });
            if (command_status_ == 0) {
                experiment_->wind_down(must_stop);
            }
            if (!detach_) {
                end_command();
                return stop(true);
            }
            const DetachRequest request = *std::exchange(detach_, std::nullopt);
            Result<void> stopped = stop(request.force);
            const bool refused = !request.force && !stopped && stopped.error().code == Errc::in_use;
            request.reply(host::silent_reply(stopped));
            if (!refused) {
                // The command may itself have asked for this, so it gets to finish.
                loop_.run_until([this] {
                    return !command_ || command_status_ || foreground_.stop_requested();
                });
                end_command();
                return stopped;
            }
            is_stopping_ = false;
        }
    }

    void end_command() {
        for (const int signal : {SIGTERM, SIGKILL}) {
            if (command_ && !command_status_) {
                command_->send_signal(signal);
                loop_.run_until([this] { return command_status_.has_value(); }, kCommandPatience);
            }
        }
    }

    Result<void> stop(bool force) {
        is_stopping_ = true;
        const lab::Experiment::Intermission unmounting(experiment_);
        // A gentle stop may be refused, and then the service goes on.
        if (force) {
            tools::notify_service_manager("STOPPING=1");
        }
        const unsigned signals_before = foreground_.signals_received();
        const auto interrupted = [&] { return foreground_.signals_received() > signals_before; };
        return front_ends_ ? front_ends_->stop(force, interrupted) : Result<void>{};
    }

    Foreground& foreground_;
    EventLoop& loop_;
    AttachmentOptions options_;
    std::optional<DetachRequest> detach_;
    bool is_stopping_ = false;
    bool is_scratch_ = false;
    std::optional<int> command_status_;
    // The command goes last: one that waits on the disk ends only once the disk has gone.
    std::unique_ptr<tools::ChildProcess> command_;
    std::unique_ptr<host::ControlServer> control_;
    std::unique_ptr<stack::InitiatorHost> host_;
    std::optional<daemon::FrontEnds> front_ends_;
    std::optional<lab::Experiment> experiment_;
};

}  // namespace

Result<int> run_attachment(Foreground& foreground, AttachmentOptions options) {
    options.initiator.hcas = foreground.hca_options();
    return Attachment(foreground, std::move(options)).run();
}

}  // namespace twinpath::cli
