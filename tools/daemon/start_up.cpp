#include "tools/daemon/start_up.hpp"

#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::daemon {
namespace {

constexpr Duration kJudgementInterval = 2ms;

std::string name_of_wish(const ExportSpec& spec) {
    if (const std::optional<std::string> place = spec.place()) {
        return quoted_text(*place);
    }
    return spec.disk.empty() ? "the default disk" : "disk " + printable(spec.disk);
}

}  // namespace

StartUp::StartUp(const Export::Context& context, Registry& registry, Wishes& wishes, NbdFront& nbd,
                 Completion on_done)
    : context_(context),
      registry_(registry),
      wishes_(wishes),
      nbd_(nbd),
      on_done_(std::move(on_done)),
      carries_on_(context.options.waits_for_target || context.estate.has_inherited_users()),
      timer_(context.loop, [this] { judge(); }) {
    repeat_settings(false);
    const ExportSpec& chosen = context.options.chosen;
    if (chosen.is_wanted() && !is_already_dealt_with(chosen)) {
        ask_for(chosen, true);
    } else {
        // A restart does not change the default disk, even if the lowest LUN has changed.
        const bool is_restart = context.estate.was_handed_over() || chosen.is_wanted();
        ask_for({.disk = is_restart ? context.estate.default_disk().value_or(chosen.disk)
                                    : chosen.disk},
                true);
    }
    for (const ExportSpec& spec : context.options.listed) {
        if (!is_already_dealt_with(spec)) {
            ask_for(spec, false);
        }
    }
}

// After a kill it is asked for all the same, as the user may have unmounted it meanwhile.
bool StartUp::is_already_dealt_with(const ExportSpec& spec) const {
    if (context_.estate.was_removed(spec)) {
        log::info("{} was removed, and stays so until 'twinpath export add'", name_of_wish(spec));
        return true;
    }
    return context_.estate.was_handed_over() &&
           std::ranges::count(registry_.exports(), spec.key(), &Export::spec_key) > 0;
}

void StartUp::ask_for(const ExportSpec& spec, bool is_default) {
    const Options& options = context_.options;
    const bool is_needed =
        spec.is_wanted() || options.nbd_socket || options.is_transient || options.listed.empty();
    undecided_ += is_needed ? 1 : 0;
    const auto decide = [this, is_undecided = std::make_shared<bool>(is_needed)] {
        undecided_ -= std::exchange(*is_undecided, false) ? 1 : 0;
        if (!std::exchange(has_searched_, true)) {
            repeat_settings(true);
        }
        timer_.arm_after(0s);
    };
    Wishes::Wish wish{
        .spec = spec,
        .is_from_command = true,
        .is_patient = carries_on_ || (!options.listed.empty() && !options.is_transient),
        .on_late =
            [this, spec, is_needed, decide](const Error& error) {
                if (is_needed) {
                    first_delay_ = first_delay_.value_or(error);
                    log::warning("{} has to wait: {}", name_of_wish(spec), error.message);
                }
                decide();
            },
        .on_done =
            [this, spec, is_needed, decide](const Result<void>& outcome) {
                if (is_needed) {
                    take_outcome(spec, outcome);
                }
                decide();
            }};
    if (is_default) {
        wish.on_found = std::bind_front(&StartUp::take_default, this);
    }
    wishes_.add(std::move(wish));
}

void StartUp::take_default(ServedDisk& disk) {
    default_disk_ = &disk.disk;
    context_.host.disks().set_default(disk.disk);
    context_.estate.note_default_disk(disk.disk.wwid());
    // The path that claims are made from is settled now, for the exports that come later too.
    context_.host.claim_key(false);
    nbd_.set_default(disk);
    open_nbd();
}

void StartUp::take_outcome(const ExportSpec& spec, const Result<void>& outcome) {
    if (outcome) {
        return;
    }
    const Error& error = outcome.error();
    if (!spec.is_wanted() && spec.disk.empty() && error.code == Errc::in_use &&
        !context_.options.is_transient) {
        log::warning("there is no default export, so NBD clients must name a WWID: {}",
                     error.message);
        return open_nbd();
    }
    const bool is_alone = context_.options.listed.empty();
    const Error named{error.code, (is_alone ? "" : name_of_wish(spec) + ": ") + error.message};
    first_failure_ = first_failure_.value_or(named);
    if (on_done_ && !carries_on_) {
        wishes_.hold(true);
    } else if (error.code != Errc::invalid_state) {
        log::write(log::Level::error, named.message);
    }
}

void StartUp::open_nbd() {
    if (const Result<void> opened = nbd_.open(); !opened) {
        first_failure_ = first_failure_.value_or(opened.error());
        if (on_done_ && !context_.estate.has_inherited_users()) {
            conclude(opened);
        } else {
            log::write(log::Level::error, opened.error().message);
        }
    }
}

// A path can be failed only once discovery has made it.
void StartUp::repeat_settings(bool paths_exist) {
    for (const host::Words& request : context_.estate.settings()) {
        if ((request.front() == "path" && request[1] == "fail") == paths_exist) {
            context_.host.handle(request, [](const Result<std::string>& reply) {
                if (!reply) {
                    log::warning("an earlier change no longer holds: {}", reply.error().message);
                }
            });
        }
    }
}

void StartUp::judge() {
    // The other exports get to finish, since a format that is cut short leaves a disk of no use.
    const bool has_failed = first_failure_ && !carries_on_;
    if (on_done_ && has_failed) {
        return registry_.is_changing() ? timer_.arm_after(kJudgementInterval)
                                       : conclude(*first_failure_);
    }
    if (!on_done_ || undecided_ > 0) {
        return;
    }
    const std::list<Export>& exports = registry_.exports();
    if (registry_.is_changing() || registry_.is_taking_over(false)) {
        return timer_.arm_after(kJudgementInterval);
    }
    const bool has_export = std::ranges::count(exports, Export::State::serving, &Export::state) > 0;
    const bool has_users = context_.estate.has_inherited_users();
    if (has_export || (has_users && !context_.host.multipath().disks().empty())) {
        open_nbd();
        return conclude({});
    }
    if (nbd_.is_open() && (!first_failure_ || has_users)) {
        return conclude({});
    }
    if (first_failure_ && !has_users && wishes_.waiting().empty()) {
        return conclude(*first_failure_);
    }
    if (!first_delay_ && exports.empty()) {
        return conclude({});
    }
    carries_on_ ? timer_.arm_after(50 * kJudgementInterval) : conclude(*first_delay_);
}

void StartUp::conclude(const Result<void>& outcome) {
    if (on_done_) {
        std::exchange(on_done_, nullptr)(outcome);
    }
}

}  // namespace twinpath::daemon
