#include "tools/export/block/kernel_disk.hpp"

#include "transport/io/log.hpp"

namespace twinpath::exports {
namespace {

constexpr Duration kSizeCheckInterval = 500ms;
constexpr Duration kRecoveryInterval = 1ms;
constexpr Duration kRecoveryPatience = 30s;
// Resuming needs no I/O, so only a helper that is dying takes this long.
constexpr Duration kResumePatience = 2s;
constexpr unsigned kMaxLostHelpers = 3;

void warn_of_failure(const Result<void>& result) {
    if (!result) {
        log::write(log::Level::warning, result.error().message);
    }
}

}  // namespace

Result<std::unique_ptr<KernelDisk>> KernelDisk::create(EventLoop& loop, Options options,
                                                       Observer observer) {
    Result<FileDescriptor> lock = lock_runtime_dir(options);
    TWINPATH_TRY(lock);
    return std::unique_ptr<KernelDisk>(new KernelDisk(
        loop, State::created,
        {.options = std::move(options), .runtime_lock = tools::share(*std::move(lock))},
        std::move(observer)));
}

std::unique_ptr<KernelDisk> KernelDisk::inherit(EventLoop& loop, DeviceRecord record,
                                                Observer observer) {
    return std::unique_ptr<KernelDisk>(
        new KernelDisk(loop, State::inherited, std::move(record), std::move(observer)));
}

KernelDisk::KernelDisk(EventLoop& loop, State state, DeviceRecord record, Observer observer)
    : loop_(loop),
      state_(state),
      record_(std::move(record)),
      observer_(std::move(observer)),
      is_established_(state == State::inherited),
      has_had_users_(is_established_),
      helpers_(loop, {.on_reply = std::bind_front(&KernelDisk::on_helper_reply, this),
                      .on_step_ended = [this] { on_step_ended(); },
                      .on_all_gone =
                          [this] {
                              if (state_ == State::dismissing) {
                                  remove_remains();
                              }
                          }}),
      recovery_timer_(loop, [this] { take_over(); }),
      resume_timer_(loop, [this] { complete_stops(Error{Errc::in_use, refusal_}); }),
      size_timer_(loop, [this] { follow_size(); }),
      deliver_completions_(loop, [this] {
          for (const auto& completion : std::exchange(due_completions_, {})) {
              completion();
          }
      }) {}

KernelDisk::~KernelDisk() {
    if (server_) {
        BlockServer::abandon(std::move(server_));
    }
}

void KernelDisk::start(ExportedDisk& disk, Completion on_done) {
    disk_ = &disk;
    on_started_ = std::move(on_done);
    if (state_ == State::inherited) {
        state_ = State::recovering;
        recovery_deadline_ = loop_.now() + kRecoveryPatience;
        return take_over();
    }
    assert(state_ == State::created);
    record_.options.wwid = disk.wwid();
    record_.options.geometry = disk.geometry();
    state_ = State::preparing;
    observer_();
    helpers_.start_step(HelperJob::set_up,
                        record_.without_descriptors().set_number(
                            "losses_known", disk.new_loss_cursor().losses_known));
}

void KernelDisk::take_over() {
    const Options& options = record_.options;
    if (!record_.is_intact() || disk_->geometry().block_size != options.geometry.block_size) {
        return fail({Errc::not_found, "what an earlier process exported of " + options.disk_name +
                                          " can no longer be served"});
    }
    const auto serve = [this]() -> Result<void> {
        const std::optional<ublk::DeviceId> id = record_.ublk_id;
        TWINPATH_TRY(id ? ublk::begin_recovery(*id) : Result<void>{});
        TWINPATH_ASSIGN(server_, record_.start_server(loop_, *disk_));
        return id ? ublk::end_recovery(*id, getpid()) : Result<void>{};
    };
    const Result<void> served = serve();
    if (served) {
        on_ready();
    } else if (served.error().code == Errc::in_use && !server_ &&
               loop_.now() < recovery_deadline_) {
        recovery_timer_.arm_after(kRecoveryInterval);
    } else {
        fail(served.error());
    }
}

void KernelDisk::on_prepared(const tools::Parcel& reply) {
    tools::SharedDescriptor lock = record_.runtime_lock;
    record_ = DeviceRecord::unpack(reply);
    record_.runtime_lock = std::move(lock);
    Result<std::unique_ptr<BlockServer>> server = record_.start_server(loop_, *disk_);
    if (!server) {
        return fail(server.error());
    }
    server_ = *std::move(server);
    state_ = State::attaching;
}

void KernelDisk::on_ready() {
    state_ = State::running;
    has_had_users_ = true;
    set_established(true);
    follow_size();
    complete(std::exchange(on_started_, nullptr), {});
}

// A device never shrinks: what lies past the end of the disk just fails.
void KernelDisk::follow_size() {
    const uint64_t size = disk_->geometry().size;
    if (state_ == State::running && record_.options.has_device() &&
        size > record_.options.geometry.size) {
        record_.options.geometry.size = size;
        helpers_.start_errand(HelperJob::grow, record_.without_descriptors(),
                              [this](const Result<void>& grown) {
                                  warn_of_failure(grown);
                                  observer_();
                              });
    }
    size_timer_.arm_after(kSizeCheckInterval);
}

void KernelDisk::mount_again(Completion on_done) {
    if (state_ != State::running) {
        return complete(std::move(on_done), Error{Errc::in_use, "it is stopping; wait for that"});
    }
    helpers_.start_errand(HelperJob::mount, record_.without_descriptors(),
                          std::bind_front(&KernelDisk::complete, this, std::move(on_done)));
}

void KernelDisk::write_out(Completion on_done) {
    on_stopped_.push_back(std::move(on_done));
    releases_at_once_ = false;
    stop_gently();
}

void KernelDisk::resume(Completion on_done) {
    if (state_ != State::writing_out && state_ != State::written_out) {
        return complete(std::move(on_done), {});
    }
    on_stopped_.emplace_back([on_done = std::move(on_done)](const Result<void>&) { on_done({}); });
    call_off_stop(state_ == State::writing_out ? State::interrupting : State::resuming,
                  "the stop was called off");
}

void KernelDisk::stop(bool force, Completion on_done) {
    on_stopped_.push_back(std::move(on_done));
    releases_at_once_ = true;
    if (!force || state_ == State::stopped) {
        return stop_gently();
    }
    if (state_ == State::dismissing || state_ == State::removing) {
        return;
    }
    if (on_started_) {
        complete(std::exchange(on_started_, nullptr),
                 Error{Errc::invalid_state, "stopped before the export was ready"});
    }
    losses_.after_write_out.reset();
    tear_down();
}

void KernelDisk::stop_gently() {
    switch (state_) {
        case State::stopped:
            return complete_stops({});
        case State::created:
            return finish();
        case State::inherited:
        case State::recovering:
            return complete_stops(Error{
                Errc::in_use, record_.options.disk_name +
                                  " is waiting for a path; restore one, or use --force to discard "
                                  "what is unwritten"});
        case State::preparing:
        case State::attaching:
            return complete_stops(
                Error{Errc::in_use, "the export is still being set up; wait, or use --force"});
        case State::running:
            helpers_lost_ = 0;
            return start_write_out();
        case State::written_out:
            return releases_at_once_ ? release() : complete_stops({});
        case State::interrupting:
        case State::resuming:
            return resume_timer_.arm_after(kResumePatience);
        case State::writing_out:
        case State::releasing:
        case State::dismissing:
        case State::removing:
            return;
    }
}

void KernelDisk::start_write_out() {
    state_ = State::writing_out;
    losses_.before_write_out = server_->tally();
    losses_.after_write_out.reset();
    helpers_.start_step(HelperJob::write_out, record_.without_descriptors());
}

void KernelDisk::on_written_out(const Result<tools::Parcel>& reply) {
    if (!reply && !record_.is_intact()) {
        tear_down();
    } else if (!reply) {
        call_off_stop(State::resuming, reply.error().message);
    } else if (losses_.has_write_out_failed(*server_)) {
        call_off_stop(State::resuming,
                      record_.options.disk_name +
                          " failed while cached data was written to it, and some may "
                          "be lost; see 'twinpath status' and try again, or use --force");
    } else {
        losses_.kernel_complaint = reply->text("complaint");
        losses_.after_write_out = server_->tally();
        state_ = State::written_out;
        stop_gently();
    }
}

void KernelDisk::release() {
    state_ = State::releasing;
    set_established(false);
    helpers_.ask_step(HelperJob::release);
}

void KernelDisk::give_up(const std::string& reason) {
    if (state_ == State::writing_out) {
        call_off_stop(
            State::interrupting,
            reason + "; try again once it works, or use --force to discard what is unwritten");
    } else if ((state_ == State::releasing || state_ == State::dismissing ||
                state_ == State::removing) &&
               is_serving()) {
        // This fails all I/O, which frees a helper that waits for the disk.
        losses_.gave_up_because = reason;
        server_->disconnect();
    }
}

void KernelDisk::call_off_stop(State state, const std::string& reason) {
    state_ = state;
    refusal_ = reason;
    if (helpers_.has_step()) {
        helpers_.ask_step(HelperJob::resume);
    }
    resume_timer_.arm_after(kResumePatience);
}

void KernelDisk::return_to_service(const std::string& refusal) {
    helpers_.end_step();
    state_ = State::running;
    losses_.after_write_out.reset();
    set_established(true);
    // A helper that is killed takes the hidden mount with it.
    if (helpers_lost_ > 0 && record_.options.mount_dir) {
        mount_again(warn_of_failure);
    }
    complete_stops(Error{Errc::in_use, refusal});
}

void KernelDisk::wind_up() {
    size_timer_.cancel();
    recovery_timer_.cancel();
    if (server_) {
        server_->wind_up();
    }
}

void KernelDisk::on_helper_reply(const Result<tools::Parcel>& reply) {
    switch (state_) {
        case State::preparing:
            return reply ? on_prepared(*reply) : fail(reply.error());
        case State::attaching:
            if (!reply) {
                return fail(reply.error());
            }
            helpers_.end_step();
            record_.device = reply->text("device");
            record_.link_lock = reply->descriptor("link");
            return on_ready();
        case State::writing_out:
            return on_written_out(reply);
        case State::interrupting:
            state_ = State::resuming;
            return;
        case State::resuming:
            return return_to_service(reply ? refusal_ : refusal_ + "; " + reply.error().message);
        case State::releasing:
            if (!reply) {
                losses_.after_write_out.reset();
            }
            return reply || !is_serving() ? tear_down() : return_to_service(reply.error().message);
        case State::removing:
            if (!reply && outcome_) {
                outcome_ = reply.error();
            } else if (reply && losses_.kernel_complaint.empty()) {
                losses_.kernel_complaint = reply->text("complaint");
            }
            return;
        default:
            return;
    }
}

void KernelDisk::on_step_ended() {
    switch (state_) {
        case State::preparing:
        case State::attaching:
            return fail(helper_was_killed());
        case State::interrupting:
        case State::resuming:
            ++helpers_lost_;
            return return_to_service(refusal_);
        case State::writing_out:
        case State::written_out:
        case State::releasing:
            if (!is_serving()) {
                return tear_down();
            }
            log::warning("a helper process was killed; starting another");
            return ++helpers_lost_ < kMaxLostHelpers
                       ? start_write_out()
                       : return_to_service(helper_was_killed().message);
        case State::removing:
            return finish();
        default:
            return;
    }
}

void KernelDisk::set_established(bool is_established) {
    is_established_ = is_established;
    observer_();
}

void KernelDisk::fail(const Error& error) {
    outcome_ = error;
    tear_down();
}

// The helpers must be gone first, or a mount that one has begun could appear after the removal.
void KernelDisk::tear_down() {
    state_ = State::dismissing;
    recovery_timer_.cancel();
    resume_timer_.cancel();
    if (!server_) {
        // Closing the last of it fails what waits.
        record_.fuse_connection.reset();
    }
    set_established(false);
    helpers_.kill_all();
    if (helpers_.empty()) {
        remove_remains();
    }
}

void KernelDisk::remove_remains() {
    state_ = State::removing;
    const bool may_have_cached_writes = is_serving() && has_had_users_ &&
                                        !record_.options.geometry.read_only &&
                                        !losses_.is_data_safe(*server_, record_.options);
    helpers_.start_step(HelperJob::remove, record_.without_descriptors()
                                               .set_flag("is_served", server_ != nullptr)
                                               .set_flag("writes_out", may_have_cached_writes));
}

void KernelDisk::finish() {
    state_ = State::stopped;
    size_timer_.cancel();
    const Options& options = record_.options;
    std::optional<Error> loss;
    if (server_) {
        loss = has_had_users_ ? losses_.find_loss(*server_, options) : std::nullopt;
        server_->disconnect();
        BlockServer::abandon(std::move(server_));
    } else if (has_had_users_ && !on_started_ && !options.geometry.read_only) {
        loss = LossAccount::loss(Errc::io_error, options.disk_name + " was out of reach");
    }
    if (loss) {
        warn_of_failure(outcome_);
        outcome_ = *loss;
    }
    const tools::SharedDescriptor lock = record_.runtime_lock;
    record_ = {.options = options};
    observer_();
    release_runtime_dir(record_.options, *lock);
    if (on_started_) {
        complete(std::exchange(on_started_, nullptr), outcome_);
    }
    // From a stop, in_use would mean that the disk is still in service.
    const bool looks_refused = !outcome_ && outcome_.error().code == Errc::in_use;
    complete_stops(looks_refused ? Error{Errc::io_error, outcome_.error().message} : outcome_);
}

void KernelDisk::complete(Completion on_done, const Result<void>& result) {
    due_completions_.emplace_back([handler = std::move(on_done), result] { handler(result); });
    deliver_completions_.schedule();
}

void KernelDisk::complete_stops(const Result<void>& result) {
    resume_timer_.cancel();
    for (Completion& on_done : std::exchange(on_stopped_, {})) {
        complete(std::move(on_done), result);
    }
}

}  // namespace twinpath::exports
