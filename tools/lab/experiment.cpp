#include "tools/lab/experiment.hpp"

#include <fmt/core.h>

#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

// For released packets and writes to reach the store.
constexpr Duration kLandingTime = 50ms;
constexpr Duration kLongestWindDown = 15s;
constexpr Duration kWindDownInterval = 50ms;
constexpr size_t kMaxNotes = 100;

}  // namespace

uint64_t pick_seed() {
    constexpr uint64_t kSeeds = 1'000'000'000;
    return host::fresh_seed() % kSeeds;
}

Experiment::Intermission::Intermission(std::optional<Experiment>& experiment)
    : recorder_(experiment && experiment->recorder_ ? &*experiment->recorder_ : nullptr),
      was_running_(recorder_ != nullptr && recorder_->set_workload_running(false)) {}

Experiment::Intermission::~Intermission() {
    if (recorder_ != nullptr) {
        recorder_->set_workload_running(was_running_);
    }
}

Experiment::Experiment(EventLoop& loop, stack::InitiatorHost& host,
                       std::vector<stack::PathSpec> paths, ExperimentOptions options)
    : loop_(loop),
      options_(std::move(options)),
      settled_(loop,
               [this] {
                   for (const auto& reply : std::exchange(settling_, {})) {
                       reply("");
                   }
               }),
      injector_(loop, host, std::move(paths), options_.target, ~options_.seed) {}

Experiment::~Experiment() {
    if (disk_ != nullptr) {
        disk_->watch_requests(nullptr);
    }
}

void Experiment::start(mpio::Disk& disk) {
    if (!options_.is_recorded()) {
        return;
    }
    disk_ = &disk;
    fence_ = mpio::name_of(disk.fence().method());
    started_at_ = std::chrono::system_clock::now();
    recorder_.emplace(loop_.now());
    disk.watch_requests([this](const mpio::Request& request) {
        recorder_->note_request(loop_.now() - request.progress.submitted_at,
                                request.operation == mpio::Operation::write,
                                request.progress.status != mpio::IoStatus::ok, loop_.now());
    });
    if (options_.scenario) {
        log::info("scenario {} starts, with seed {}", options_.scenario->name, options_.seed);
        player_.emplace(loop_, *options_.scenario, options_.seed,
                        std::bind_front(&Experiment::inject, this));
        is_playing_ = true;
    }
}

void Experiment::observe() {
    if (!recorder_) {
        return;
    }
    observation_.asked_at = is_playing_ ? player_->asked_at() : std::nullopt;
    observation_.update(*disk_, loop_.now());
    recorder_->observe(observation_, loop_.now());
    if (is_playing_) {
        player_->advance(observation_, recorder_->recording().workload_writes);
        probe_paths();
        if (player_->is_finished()) {
            log::info("scenario {} has taken its last step", options_.scenario->name);
            is_playing_ = false;
        }
    }
}

// An idle path says nothing unless it is asked.
void Experiment::probe_paths() const {
    const std::optional<Instant> asked_at = player_->asked_at();
    if (!asked_at) {
        return;
    }
    for (const auto& path : disk_->paths()) {
        if (path->path().is_active() &&
            !path->path().session().channel().has_answered_since(*asked_at)) {
            path->path().session().channel().probe();
        }
    }
}

void Experiment::inject(const Fault& fault, const Injector::Done& done) {
    const Result<Fault> prepared = injector_.prepare(fault);
    if (!prepared) {
        return done(prepared.error());
    }
    // A logout strikes before the target's answer comes.
    const bool is_recorded_first =
        recorder_ && prepared->kind == Fault::Kind::target && prepared->can_fail_paths;
    if (is_recorded_first) {
        recorder_->note_fault(*prepared, loop_.now());
    }
    injector_.inject(*prepared, [=, this](const Result<void>& injected) {
        if (injected && recorder_ && !is_recorded_first) {
            const std::optional<size_t> index = recorder_->note_fault(*prepared, loop_.now());
            if (index && prepared->writes_awaited > 0) {
                injector_.strikes()->watch(*prepared,
                                           [=, this] { recorder_->note_strike(*index); });
            }
        }
        done(injected);
    });
}

bool Experiment::handle(const host::Words& words, const host::ControlServer::Reply& reply) {
    if (words.front() == "fault") {
        if (const Result<Fault> fault = parse_fault(std::span(words).subspan(1))) {
            inject(*fault, [reply](const Result<void>& done) { reply(host::silent_reply(done)); });
        } else {
            reply(fault.error());
        }
    } else if (words.front() == "settle") {
        settle(reply);
    } else if (words.front() == "note" && words.size() >= 2) {
        if (notes_.size() < kMaxNotes) {
            notes_.push_back(printable(words[1]));
        }
        if (words.size() > 2 && words[2] == "failed" && !failed_check_) {
            failed_check_ = printable(words[1]);
        }
        reply("");
    } else {
        return false;
    }
    return true;
}

void Experiment::settle(const host::ControlServer::Reply& reply) {
    if (has_steps_left()) {
        player_->note_workload_ended();
        return reply("waiting");
    }
    injector_.release_everything([this, reply] {
        settling_.push_back(reply);
        settled_.arm_after(kLandingTime);
    });
}

void Experiment::wind_down(const std::function<bool()>& is_cancelled) {
    if (!recorder_) {
        return;
    }
    recorder_->set_workload_running(false);
    if (player_) {
        play_to_the_end(is_cancelled);
    }
    if (StrikeWatch* strikes = injector_.strikes()) {
        strikes->look();
        loop_.run_until([&] { return is_cancelled() || !strikes->is_looking(); });
    }
}

void Experiment::play_to_the_end(const std::function<bool()>& is_cancelled) {
    const auto is_over = [&] {
        observe();
        return is_cancelled() || (!is_playing_ && recorder_->is_calm());
    };
    if (has_steps_left()) {
        log::warning("the command has ended; the rest of the scenario runs without its I/O");
        player_->note_workload_ended();
        loop_.run_until([&] { return is_over() || !is_playing_; });
    }
    if (!std::exchange(is_playing_, false)) {
        return;
    }
    const Instant deadline = loop_.now() + kLongestWindDown;
    while (!is_over() && loop_.now() < deadline) {
        loop_.run_until(is_over, kWindDownInterval);
    }
}

std::optional<Report> Experiment::conclude(const std::optional<std::string>& command,
                                           std::optional<int> status) {
    if (!recorder_) {
        return std::nullopt;
    }
    Report report{.seed = options_.seed,
                  .started_at = started_at_,
                  .wwid = disk_->wwid(),
                  .fence = fence_,
                  .policy = std::string(mpio::name_of(disk_->options().policy)),
                  .notes = notes_,
                  .recording = recorder_->recording()};
    if (player_) {
        report.scenario = player_->scenario().name;
        report.title = player_->scenario().title;
        report.outcomes = player_->outcomes(report.recording);
    }
    if (const std::optional<Outcome> unused = judge_use(report.recording)) {
        report.outcomes.push_back(*unused);
    }
    // The command may have hidden its status, or the check was not the command.
    if (failed_check_ && status.value_or(0) == 0) {
        report.outcomes.push_back({"the check passes", 0, Outcome::Status::failed, *failed_check_});
    }
    if (command) {
        report.add_command(*command, status);
    }
    return report;
}

}  // namespace twinpath::lab
