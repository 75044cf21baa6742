#include "tools/exec/supervisor.hpp"

#include "tools/exec/event_kinds.hpp"
#include "tools/host/directories.hpp"
#include "tools/host/status_parts.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exec {
namespace {

constexpr uint32_t kFirstLoopbackAddress = 0x7f000001;
constexpr uint32_t kLoopbackAddressesTried = 254;
// For the steps "at 0s", which are to be in force from the program's first packet.
constexpr Duration kTimeForFirstSteps = 5ms;

// Calls `done` when it has been called `count` times, through any of its copies.
std::function<void()> after_calls(size_t count, std::function<void()> done) {
    return [left = std::make_shared<size_t>(count), done = std::move(done)] {
        if (--*left == 0) {
            done();
        }
    };
}

}  // namespace

Result<std::unique_ptr<Supervisor>> Supervisor::start(EventLoop& loop, SupervisorOptions options) {
    std::unique_ptr<Supervisor> supervisor(new Supervisor(loop, std::move(options)));
    SupervisorOptions& own = supervisor->options_;
    if (own.capture_file) {
        own.capture_file = host::absolute_path(*own.capture_file);
    }
    for (const IpAddress& address : own.addresses) {
        TWINPATH_TRY(supervisor->add_hca(address));
    }
    if (own.addresses.empty()) {
        TWINPATH_TRY(supervisor->add_free_hca());
    }
    TWINPATH_ASSIGN(
        supervisor->control_,
        host::ControlServer::create(loop, own.control_path,
                                    std::bind_front(&Supervisor::handle, supervisor.get())));
    if (own.capture_file) {
        TWINPATH_TRY(emu::CaptureFile::create(*own.capture_file));
    }
    return supervisor;
}

Supervisor::Supervisor(EventLoop& loop, SupervisorOptions options)
    : loop_(loop),
      options_(std::move(options)),
      random_(~options_.experiment.seed),
      events_({kEventKinds}),
      replies_(loop),
      first_steps_taken_(loop, [this] { first_loan_(); }) {}

Result<void> Supervisor::add_hca(const IpAddress& address) {
    const host::lending::Welcome terms{
        .seed = Random(options_.experiment.seed + hcas_.size()).next(),
        .capture_file = options_.capture_file,
        .wants_activity = options_.experiment.is_recorded(),
        .dscp = static_cast<uint8_t>(options_.dscp)};
    const LentHca::Hooks hooks{.on_wanted = std::bind_front(&Supervisor::on_hca_wanted, this),
                               .on_activity = [this](const host::lending::Activity& activity) {
                                   if (trial_) {
                                       trial_->note_activity(activity);
                                   }
                               }};
    auto hca = LentHca::create(loop_, hcas_.size(), address, terms, hooks, events_);
    TWINPATH_TRY(hca);
    hcas_.push_back(*std::move(hca));
    return {};
}

Result<void> Supervisor::add_free_hca() {
    for (uint32_t tried = 1;; ++tried) {
        Result<void> added = add_hca(IpAddress::from_v4(kFirstLoopbackAddress + tried - 1));
        if (added || added.error().code != Errc::in_use || tried == kLoopbackAddressesTried) {
            return added;
        }
    }
}

std::vector<IpAddress> Supervisor::addresses() const {
    std::vector<IpAddress> all;
    std::ranges::transform(hcas_, std::back_inserter(all), &LentHca::address);
    return all;
}

// How long a program takes to start is no part of a scenario.
void Supervisor::on_hca_wanted(std::function<void()> lend) {
    if (trial_ || !options_.experiment.is_recorded()) {
        return lend();
    }
    trial_.emplace(loop_, hcas_, options_.experiment, std::bind_front(&Supervisor::inject, this));
    first_loan_ = std::move(lend);
    first_steps_taken_.arm_after(kTimeForFirstSteps);
}

void Supervisor::serve_until(const std::function<bool()>& done) {
    loop_.run_until([&] {
        if (trial_) {
            trial_->observe();
        }
        return done();
    });
}

void Supervisor::handle(const host::Words& words, const host::ControlServer::Reply& reply) {
    const std::span arguments = std::span(words).subspan(1);
    if (words.front() == "status") {
        const auto answered = after_calls(hcas_.size(), [this, reply] { reply(status_json()); });
        for (const std::unique_ptr<LentHca>& hca : hcas_) {
            hca->refresh_status(answered);
        }
    } else if (words.front() == "events") {
        host::send_events(events_, arguments, replies_, reply);
    } else if (words.front() != "fault") {
        reply(Error{Errc::invalid_argument,
                    "'twinpath exec' takes only status, hca, events and fault; to reach a Twinpath "
                    "that runs under it, name its socket with --control"});
    } else if (const Result<lab::Fault> fault = lab::parse_fault(arguments)) {
        inject(*fault, [reply](const Result<void>& done) { reply(host::silent_reply(done)); });
    } else {
        reply(fault.error());
    }
}

void Supervisor::inject(lab::Fault fault, const lab::Player::Done& done) {
    if (const Result<void> possible = check_fault(fault, hcas_.size()); !possible) {
        return done(possible);
    }
    if (fault.subject == lab::kAnyHca) {
        fault.subject = hcas_[random_.below(hcas_.size())]->name();
    }
    events_.record(events::kAdmin, {}, "fault " + fault.to_string());
    if (trial_) {
        trial_->note_fault(fault);
    }
    const bool is_for_all = fault.subject == lab::kAllHcas;
    const auto injected = after_calls(is_for_all ? hcas_.size() : 1, [done] { done({}); });
    for (const std::unique_ptr<LentHca>& hca : hcas_) {
        if (is_for_all || fault.subject == hca->name()) {
            hca->inject(fault, injected);
        }
    }
}

std::string Supervisor::status_json() const {
    host::Json all = host::Json::array();
    for (const std::unique_ptr<LentHca>& hca : hcas_) {
        host::Json one = host::Json::parse(hca->status_json()).at("hcas").at(0);
        one["process"] = hca->holder() ? host::Json(*hca->holder()) : host::Json();
        if (!hca->holder()) {
            one["faults"] = hca->standing_faults();
            for (host::Json& count : one["objects"]) {
                count = 0;
            }
        }
        all.push_back(std::move(one));
    }
    return host::dump({{"role", "exec"},
                       {"command", options_.command},
                       {"events", host::event_counts_json(events_)},
                       {"disks", host::Json::array()},
                       {"hcas", all}});
}

std::optional<lab::Report> Supervisor::conclude(int status,
                                                const std::function<bool()>& is_cancelled) {
    if (!options_.experiment.is_recorded()) {
        return std::nullopt;
    }
    lab::Report report{.seed = options_.experiment.seed,
                       .started_at = std::chrono::system_clock::now(),
                       .outcomes = {{"an HCA is used", 0, lab::Outcome::Status::failed,
                                     "the program opened none"}}};
    if (trial_) {
        std::ranges::for_each(hcas_, &LentHca::catch_up);
        trial_->observe();
        if (status == 0 && trial_->has_steps_left()) {
            log::warning("the program has ended; the rest of the scenario runs without it");
            trial_->note_program_ended();
            serve_until([&] { return is_cancelled() || !trial_->has_steps_left(); });
        }
        report = trial_->report();
    }
    report.add_command(options_.command, status);
    return report;
}

}  // namespace twinpath::exec
