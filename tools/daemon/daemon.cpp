#include "tools/daemon/daemon.hpp"

#include "tools/common/service_manager.hpp"
#include "tools/daemon/export_list.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::daemon {
namespace {

constexpr Duration kClosingPatience = 2s;
constexpr Duration kPatienceWithoutDisk = 5s;
constexpr Duration kDaemonPollInterval = 2ms;

Error is_stopping() {
    return {Errc::in_use, "it is stopping already; wait for that"};
}

}  // namespace

Result<std::unique_ptr<Daemon>> Daemon::create(EventLoop& loop, Options options, Hooks hooks) {
    std::unique_ptr<Daemon> daemon(new Daemon(loop, std::move(options), std::move(hooks)));
    TWINPATH_TRY(daemon->start());
    return daemon;
}

Daemon::Daemon(EventLoop& loop, Options options, Hooks hooks)
    : loop_(loop),
      options_(std::move(options)),
      hooks_(std::move(hooks)),
      removal_timer_(loop, [this] { remove_all_once_free(); }),
      closing_timer_(loop, [this] { end_once_idle(); }) {}

// If it fails, whatever was inherited is still the earlier keeper's.
Result<void> Daemon::start() {
    TWINPATH_ASSIGN(estate_, Estate::open(loop_, options_));
    // Where it serves what it can, each export fails by itself.
    const bool is_all_or_nothing = !options_.waits_for_target || options_.listed.empty();
    if (!estate_->has_inherited_users() && is_all_or_nothing) {
        TWINPATH_TRY(check_exports(options_));
    }
    options_.initiator.memories = estate_->memories();
    options_.initiator.multipath.written_disks = estate_->disks_exported_for_writing();
    // A start that fails removes its control socket, which after a restart is still needed.
    if (!host::can_fall_back()) {
        TWINPATH_TRY(listen());
    }
    TWINPATH_ASSIGN(host_, stack::InitiatorHost::create(loop_, options_.initiator));
    TWINPATH_TRY(nbd_.emplace(loop_, options_, *estate_).inherit());
    TWINPATH_TRY(estate_->take_charge());
    if (!control_) {
        host::give_up_fall_back();
        TWINPATH_TRY(listen());
    }
    registry_.emplace(context(), *nbd_);
    wishes_.emplace(context(), *registry_);
    registry_->on_abandoned(
        [this](const ExportSpec& spec) { wishes_->add({.spec = spec, .is_patient = true}); });
    start_up_.emplace(context(), *registry_, *wishes_, *nbd_,
                      std::bind_front(&Daemon::on_started, this));
    return {};
}

Result<void> Daemon::listen() {
    TWINPATH_ASSIGN(control_, host::ControlServer::create(loop_, options_.control_path,
                                                          std::bind_front(&Daemon::handle, this)));
    return {};
}

void Daemon::on_started(const Result<void>& outcome) {
    if (state_ == State::stopping || ending_) {
        return;
    }
    if (!outcome) {
        outcome_ = outcome;
        return stop();
    }
    has_started_ = true;
    for (const Reply& reply : std::exchange(awaiting_ready_, {})) {
        handle_request(AwaitReady{}, reply);
    }
}

const Export* Daemon::default_export() const {
    return default_disk() != nullptr ? registry_->export_of(*default_disk()) : nullptr;
}

void Daemon::handle(const host::Words& words, const Reply& reply) {
    if (hooks_.on_request(words, reply)) {
        return;
    }
    if (const std::optional<Request> request = decode(words)) {
        const bool is_question = std::holds_alternative<ListExports>(*request) ||
                                 std::holds_alternative<AwaitReady>(*request);
        if (state_ != State::serving && !is_question) {
            return reply(state_ == State::handing_over
                             ? Error{Errc::in_use, "it is restarting; try again"}
                             : is_stopping());
        }
        return std::visit([&](const auto& typed) { handle_request(typed, reply); }, *request);
    }
    const bool is_setting = words.front() == "path" || words.front() == "policy";
    host_->handle(words, [this, words, is_setting, reply](const Result<std::string>& result) {
        if (result && is_setting && !ending_) {
            estate_->note_setting(words);
        }
        reply(result);
    });
}

void Daemon::handle_request(const AddExport& request, const Reply& reply) {
    ExportSpec spec = request.spec;
    if (spec.disk.empty() && default_disk() != nullptr) {
        spec.disk = default_disk()->wwid();
    }
    if (!host_->disks().shows({spec.disk})) {
        host_->multipath().rescan();
    }
    const auto found = std::make_shared<const mpio::Disk*>();
    wishes_->add({.spec = spec,
                  .on_found = [found](ServedDisk& disk) { *found = &disk.disk; },
                  .on_done =
                      [this, found, reply](const Result<void>& added) {
                          const Export* made = added ? registry_->export_of(**found) : nullptr;
                          const std::string device = made != nullptr ? made->device_path() : "";
                          reply(added ? Result<std::string>(device.empty() ? "" : device + '\n')
                                      : added.error());
                      }});
}

Result<const Export*> Daemon::export_named(const std::string& name) const {
    const Export* found = name.empty() ? default_export() : nullptr;
    for (const Export& exported : registry_->exports()) {
        const bool is_named = lower_case(name) == exported.wwid() ||
                              (exported.lun() && name == std::to_string(*exported.lun()));
        if (is_named && std::exchange(found, &exported) != nullptr) {
            return Error{Errc::in_use, "several targets have LUN " + name + "; give the WWID"};
        }
    }
    if (found == nullptr) {
        return Error{Errc::not_found,
                     fmt::format("{} is not exported; 'twinpath export list' shows what is",
                                 name.empty() ? "the default disk" : "disk " + quoted_text(name))};
    }
    return found;
}

void Daemon::handle_request(const RemoveExport& request, const Reply& reply) {
    const Result<const Export*> exported = export_named(request.disk);
    if (!exported) {
        const std::optional<std::string> withdrawn = wishes_->withdraw(request.disk);
        if (withdrawn) {
            estate_->note_removal(*withdrawn);
        }
        return reply(withdrawn ? Result<std::string>("") : exported.error());
    }
    registry_->remove(**exported, request.force,
                      [this, key = (*exported)->spec_key(), disk = (*exported)->spec().disk,
                       reply](const Result<void>& removed) {
                          if (removed || removed.error().code != Errc::in_use) {
                              estate_->note_removal(key);
                              wishes_->withdraw(disk);
                          }
                          reply(host::silent_reply(removed));
                      });
}

void Daemon::handle_request(ListExports /*request*/, const Reply& reply) {
    reply(export_list_json(*registry_, *wishes_));
}

void Daemon::handle_request(Detach request, const Reply& reply) {
    waiting_reply_ = reply;
    begin_stop(request.force ? State::stopping : State::detaching);
}

void Daemon::handle_request(Restart /*request*/, const Reply& reply) {
    if (options_.is_transient) {
        return reply(Error{Errc::unsupported,
                           "lab, and an attach with --run, --scenario or --report, cannot restart; "
                           "use a target and a plain attach"});
    }
    waiting_reply_ = reply;
    begin_hand_over(HandOver::Kind::restart);
}

void Daemon::handle_request(AwaitReady /*request*/, const Reply& reply) {
    if (!has_started_) {
        return awaiting_ready_.push_back(reply);
    }
    const Result<void> restarted = host::outcome_of_restart();
    const std::optional<Error>& failure = start_up_->first_failure();
    reply(restarted && failure ? Error{Errc::rejected, "restarted, but " + failure->message}
                               : host::silent_reply(restarted));
}

void Daemon::stop() {
    if (state_ == State::serving) {
        return begin_stop(State::stopping);
    }
    ++stops_asked_;
    if (state_ == State::handing_over) {
        hand_over_->call_off();
    }
    registry_->hurry_removals("a signal came first");
}

void Daemon::begin_stop(State state) {
    state_ = state;
    state_since_ = loop_.now();
    wishes_->hold(true);
    hooks_.on_unmounting(true);
    // A gentle stop may be refused, and then the service goes on.
    if (state == State::stopping) {
        tools::notify_service_manager("STOPPING=1");
    }
    // Not from here, where an export may be in the middle of failing.
    removal_timer_.arm_after(0s);
}

void Daemon::remove_all_once_free() {
    // What the kernel has cached for an inherited export can be written only once that is served.
    const bool awaits_disks =
        stops_asked_ == 0 && loop_.now() - state_since_ < kPatienceWithoutDisk;
    if (registry_->is_removing() || registry_->is_taking_over(awaits_disks)) {
        return removal_timer_.arm_after(kDaemonPollInterval);
    }
    registry_->remove_all(state_ == State::stopping,
                          std::bind_front(&Daemon::on_all_removed, this));
    if (stops_asked_ > 0) {
        registry_->hurry_removals("a signal came first");
    }
}

void Daemon::on_all_removed(const Result<void>& outcome) {
    hooks_.on_unmounting(false);
    if (state_ == State::detaching && !outcome && outcome.error().code == Errc::in_use) {
        return return_to_service(outcome.error());
    }
    // An attach that has reached no disk leaves what it knows of them to the next.
    if (has_started_ || !host_->multipath().disks().empty() || !estate_->has_unflushed_writes()) {
        estate_->keeper().dismiss();
    }
    outcome_ = outcome_ ? outcome : outcome_;
    close(Ending::stopped);
}

void Daemon::hand_over() {
    if (options_.is_transient || state_ != State::serving) {
        return log::warning("not handing over: {}", options_.is_transient
                                                        ? "this process has no successor"
                                                        : is_stopping().message);
    }
    begin_hand_over(HandOver::Kind::exit);
}

void Daemon::begin_hand_over(HandOver::Kind kind) {
    state_ = State::handing_over;
    wishes_->hold(true);
    hand_over_.emplace(context(), *registry_, *nbd_, kind, [this, kind](const Result<void>& done) {
        if (!done) {
            log::write(log::Level::warning, done.error().message);
            return return_to_service(done.error());
        }
        close(kind == HandOver::Kind::restart ? Ending::restarting : Ending::handed_over);
    });
}

void Daemon::return_to_service(const Error& refusal) {
    state_ = State::serving;
    wishes_->hold(false);
    if (waiting_reply_) {
        std::exchange(waiting_reply_, nullptr)(refusal);
    }
    if (stops_asked_ > 0) {
        --stops_asked_;
        begin_stop(State::stopping);
    }
}

void Daemon::close(Ending ending) {
    state_ = State::closing;
    ending_ = ending;
    state_since_ = loop_.now();
    wishes_->cancel();
    nbd_->close();
    host_->multipath().shut_down();
    closing_timer_.arm_after(0s);
}

// A request of several stages ends in the pass after its last one has failed.
void Daemon::end_once_idle() {
    if (!registry_->are_disks_idle() && loop_.now() - state_since_ < kClosingPatience) {
        return closing_timer_.arm_after(0s);
    }
    state_ = State::ended;
    if (waiting_reply_) {
        waiting_reply_(host::silent_reply(outcome_));
    }
    for (const Reply& reply : awaiting_ready_) {
        reply(outcome_ ? Error{Errc::rejected, "it has stopped before it was ready"}
                       : outcome_.error());
    }
}

host::Bequest Daemon::bequest() {
    host::Bequest bequest;
    control_->bequeath_listener(bequest);
    host::bequeath_options_in_use(bequest);
    if (stops_asked_ > 0) {
        kill(getpid(), SIGTERM);  // it stays pending, for the successor
    }
    return bequest;
}

}  // namespace twinpath::daemon
