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

Experiment::Experiment(EventLoop& loop, host::InitiatorHost& host,
                       std::vector<host::PathSpec> paths, ExperimentOptions options)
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
    observation_.update(*disk_, loop_.now());
    recorder_->observe(observation_, loop_.now());
    if (is_playing_) {
        player_->advance(observation_, recorder_->recording().writes);
        if (player_->is_finished()) {
            log::info("scenario {} has taken its last step", options_.scenario->name);
            is_playing_ = false;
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
            recorder_->note_fault(*prepared, loop_.now());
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
    } else if (words.front() == "note" && words.size() == 2) {
        if (notes_.size() < kMaxNotes) {
            notes_.push_back(printable(words.back()));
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
    const auto is_over = [&] {
        observe();
        return is_cancelled() || (!is_playing_ && recorder_->is_calm());
    };
    if (!player_) {
        return;
    }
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

std::optional<Report> Experiment::conclude(const std::optional<std::string>& command, int status) {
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
    if (command) {
        report.command = printable(*command);
        report.outcomes.push_back({"the command succeeds", 0,
                                   status == 0 ? Outcome::Status::passed : Outcome::Status::failed,
                                   fmt::format("exit status {}", status)});
    }
    return report;
}

}  // namespace twinpath::lab
