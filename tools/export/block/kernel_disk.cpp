#include "tools/export/block/kernel_disk.hpp"

#include <fmt/core.h>

#include "tools/common/memory_pressure.hpp"
#include "tools/export/block/footprint.hpp"
#include "tools/export/block/helper_process.hpp"
#include "tools/export/block/keeper.hpp"
#include "tools/export/fuse/fuse_file.hpp"
#include "tools/export/fuse/loop_device.hpp"
#include "tools/export/ublk/ublk_device.hpp"
#include "tools/export/ublk/ublk_queue.hpp"
#include "transport/io/log.hpp"

namespace twinpath::exports {
namespace {

constexpr Duration kSizeCheckInterval = 500ms;
// Resuming needs no I/O, so only a keeper that is dying takes this long.
constexpr Duration kResumePatience = 2s;
constexpr const char* kKeeperKilled = "the process that manages the block device was killed";

}  // namespace

Result<std::unique_ptr<KernelDisk>> KernelDisk::create(EventLoop& loop, ExportedDisk& disk,
                                                       const Options& options) {
    Result<Options> resolved = resolve_options(options);
    TWINPATH_TRY(resolved);
    Result<FileDescriptor> lock = lock_runtime_dir(*resolved);
    TWINPATH_TRY(lock);
    return std::unique_ptr<KernelDisk>(
        new KernelDisk(loop, disk, *std::move(resolved), *std::move(lock)));
}

KernelDisk::KernelDisk(EventLoop& loop, ExportedDisk& disk, Options options, FileDescriptor lock)
    : loop_(loop),
      disk_(disk),
      options_(std::move(options)),
      lock_(std::move(lock)),
      resume_timer_(loop, [this] { refuse_stops(refusal_); }),
      size_timer_(loop, [this] { follow_size(); }),
      deliver_completions_(loop, [this] {
          for (const auto& completion : std::exchange(due_completions_, {})) {
              completion();
          }
      }) {}

// NOLINTNEXTLINE(bugprone-exception-escape): each Result is tested before it is read
KernelDisk::~KernelDisk() {
    if (state_ == State::created || state_ == State::stopped) {
        return;
    }
    due_completions_.clear();
    on_stopped_.clear();
    if (on_started_) {
        on_started_ = [](const Result<void>&) {};
    }
    if (server_) {
        server_->disconnect();
    }
    stop_by_force();
    loop_.run_until([this] { return state_ == State::stopped; });
    if (!outcome_) {
        log::write(log::Level::warning, outcome_.error().message);
    }
}

void KernelDisk::start(Completion on_done) {
    assert(state_ == State::created);
    on_started_ = std::move(on_done);
    run_helper(State::clearing, [this] { remove_footprint(options_, false); });
}

void KernelDisk::stop(bool force, Completion on_done) {
    on_stopped_.push_back(std::move(on_done));
    if (force) {
        stop_by_force();
    } else {
        stop_gently();
    }
}

void KernelDisk::stop_gently() {
    switch (state_) {
        case State::created:
        case State::stopped:
            complete_stops({});
            break;
        case State::clearing:
        case State::attaching:
            refuse_stops("the block device is still being set up; wait, or use --force");
            break;
        case State::running:
            if (!helper_) {
                replace_keeper();
                break;
            }
            state_ = State::writing_out;
            before_write_out_ = server_->tally();
            helper_->request({HelperProcess::Request::Kind::write_out});
            break;
        case State::interrupting:
        case State::resuming:
            resume_timer_.arm_after(kResumePatience);
            break;
        case State::replacing:
        case State::writing_out:
        case State::releasing:
        case State::dismissing:
        case State::removing:
            break;
    }
}

void KernelDisk::stop_by_force() {
    resume_timer_.cancel();
    switch (state_) {
        case State::created:
        case State::stopped:
            complete_stops({});
            break;
        case State::clearing:
        case State::attaching:
            complete(std::exchange(on_started_, nullptr),
                     Error{Errc::invalid_state, "stopped before the block device was ready"});
            tear_down();
            break;
        case State::running:
        case State::replacing:
        case State::writing_out:
        case State::interrupting:
        case State::resuming:
        case State::releasing:
            after_write_out_.reset();
            tear_down();
            break;
        case State::dismissing:
        case State::removing:
            break;
    }
}

void KernelDisk::give_up(const std::string& reason) {
    const std::string refusal =
        reason + "; try again once it works, or use --force to discard what is unwritten";
    if (state_ == State::replacing) {
        refuse_stops(refusal);
    } else if (state_ == State::writing_out) {
        call_off_stop(State::interrupting, refusal);
    } else if ((state_ == State::releasing || state_ == State::dismissing ||
                state_ == State::removing) &&
               is_serving()) {
        // This fails all I/O, which frees a helper that waits for the disk.
        gave_up_because_ = reason;
        server_->disconnect();
    }
}

// What failed earlier is past saving, and is reported once the disk has gone.
void KernelDisk::on_written_out(const Result<std::string>& reply) {
    const BlockServer::Tally& tally = server_->tally();
    if (!reply) {
        call_off_stop(State::resuming, reply.error().message);
    } else if (tally.failed_writes > before_write_out_.failed_writes ||
               tally.failed_flushes > before_write_out_.failed_flushes) {
        call_off_stop(State::resuming,
                      options_.disk_name +
                          " failed while cached data was written to it, and some may "
                          "be lost; see 'twinpath status' and try again, or use --force");
    } else {
        kernel_complaint_ = *reply;
        after_write_out_ = tally;
        state_ = State::releasing;
        helper_->request({HelperProcess::Request::Kind::release});
    }
}

void KernelDisk::call_off_stop(State state, const std::string& reason) {
    state_ = state;
    refusal_ = reason;
    helper_->request({HelperProcess::Request::Kind::resume});
    resume_timer_.arm_after(kResumePatience);
}

void KernelDisk::refuse_stops(const std::string& reason) {
    resume_timer_.cancel();
    complete_stops(Error{Errc::in_use, reason});
}

// Whether all that its users wrote has been flushed. What an unmount then writes, a journal replay
// can make up for.
bool KernelDisk::is_data_safe() const {
    return after_write_out_ &&
           (options_.mount_dir || server_->tally().writes == after_write_out_->writes);
}

std::optional<Error> KernelDisk::find_data_loss() const {
    const auto lost = [](Errc code, const std::string& cause) {
        return Error{code, "detached, but " + cause + "; data may be lost, so check it"};
    };
    const bool is_safe = is_data_safe();
    if (server_->has_lost_cache()) {
        return lost(Errc::io_error, "the target lost its cache while writes were unflushed");
    }
    if (!gave_up_because_.empty() && !is_safe && !disk_.geometry().read_only) {
        return lost(Errc::timed_out, "stopped waiting: " + gave_up_because_);
    }
    if (const uint64_t failed = (is_safe ? *after_write_out_ : server_->tally()).failed_writes;
        failed > 0) {
        return lost(Errc::io_error,
                    fmt::format("{} of the writes to {} had failed", failed, options_.disk_name));
    }
    if (!kernel_complaint_.empty()) {
        return lost(Errc::io_error, "the kernel " + kernel_complaint_);
    }
    return std::nullopt;
}

void KernelDisk::run_helper(State state, const std::function<void()>& body) {
    state_ = state;
    auto helper = HelperProcess::start(
        loop_, body, [this](const Result<std::string>& reply) { on_helper_reply(reply); },
        [this] { on_helper_exit(); });
    if (!helper) {
        on_helper_reply(helper.error());
        on_helper_exit();
        return;
    }
    helper_ = *std::move(helper);
}

void KernelDisk::on_helper_reply(const Result<std::string>& reply) {
    switch (state_) {
        case State::attaching:
        case State::replacing:
            if (reply) {
                on_keeper_ready(*reply);
            } else if (state_ == State::attaching) {
                record_failure(reply.error());
            } else {
                log::write(log::Level::error, reply.error().message);
            }
            break;
        case State::clearing:
        case State::removing:
            if (!reply) {
                record_failure(reply.error());
            } else if (kernel_complaint_.empty()) {
                kernel_complaint_ = *reply;
            }
            break;
        case State::writing_out:
            on_written_out(reply);
            break;
        case State::interrupting:
            state_ = State::resuming;
            break;
        case State::resuming:
            state_ = State::running;
            refuse_stops(reply ? refusal_ : refusal_ + "; " + reply.error().message);
            break;
        case State::releasing:
            if (!reply) {
                after_write_out_.reset();
            }
            if (reply || !is_serving()) {
                tear_down();
            } else {
                state_ = State::running;
                refuse_stops(reply.error().message);
            }
            break;
        case State::created:
        case State::running:
        case State::dismissing:
        case State::stopped:
            break;
    }
}

void KernelDisk::on_helper_exit() {
    helper_.reset();
    switch (state_) {
        case State::clearing:
            start_keeper();
            break;
        case State::attaching:
            // Unless it has said why it gave up.
            record_failure({Errc::io_error, fmt::format("{}; attach again", kKeeperKilled)});
            remove_remains();
            break;
        case State::interrupting:
        case State::resuming:
            refuse_stops(refusal_);
            [[fallthrough]];
        case State::running:
        case State::writing_out:
        case State::releasing:
            log::warning("{}; starting another", kKeeperKilled);
            replace_keeper();
            break;
        case State::replacing:  // the next stop tries again
            state_ = State::running;
            refuse_stops(
                fmt::format("{} and cannot be replaced; try again, or use --force", kKeeperKilled));
            break;
        case State::dismissing:
            remove_remains();
            break;
        case State::removing:
            finish();
            break;
        case State::created:
        case State::stopped:
            break;
    }
}

Result<KernelDisk::DeviceMaker> KernelDisk::start_server() {
    TWINPATH_TRY(Footprint::claim(options_));
    const mpio::Geometry geometry = disk_.geometry();
    device_size_ = geometry.size;
    if (options_.driver == BlockDriver::ublk) {
        auto queue = UblkQueue::create(loop_, disk_, Footprint::ublk_mark(options_));
        TWINPATH_TRY(queue);
        const ublk::DeviceId id = (*queue)->id();
        server_ = *std::move(queue);
        hold_device_ = [id, geometry] { return UblkDevice::hold(id, geometry); };
        return
            [id, server = getpid(), geometry] { return UblkDevice::start(id, server, geometry); };
    }
    const std::string path = fuse_file_path(options_);
    TWINPATH_ASSIGN(server_, FuseFile::mount(loop_, disk_, path));
    hold_device_ = [this, path, geometry] {
        return LoopDevice::hold(device_path_, path, geometry);
    };
    return [path, geometry] { return LoopDevice::attach(path, geometry); };
}

void KernelDisk::start_keeper() {
    const Result<DeviceMaker> make_device = outcome_ ? start_server() : outcome_.error();
    if (!make_device) {
        record_failure(make_device.error());
        remove_remains();
        return;
    }
    tools::prepare_for_memory_pressure();
    run_keeper(State::attaching, *make_device);
}

void KernelDisk::replace_keeper() {
    if (!is_serving()) {
        remove_remains();
        return;
    }
    after_write_out_.reset();
    run_keeper(State::replacing, hold_device_);
}

void KernelDisk::run_keeper(State state, const DeviceMaker& make_device) {
    run_helper(state, [&] {
        Result<std::unique_ptr<HeldDevice>> device = make_device();
        if (!device) {
            HelperProcess::reply(Result<void>(device.error()));
            return;
        }
        Attachment attachment(*std::move(device), options_, disk_.geometry(), disk_.wwid());
        if (state == State::replacing) {
            attachment.take_over();
        } else if (const Result<void> ready = attachment.set_up(); !ready) {
            HelperProcess::reply(ready);
            return;
        }
        keep(attachment);
    });
}

void KernelDisk::on_keeper_ready(const std::string& device) {
    if (!device_path_.empty() && device != device_path_) {
        log::warning("the block device {} is now {}", device_path_, device);
    }
    state_ = State::running;
    device_path_ = device;
    follow_size();
    if (on_started_) {
        complete(std::exchange(on_started_, nullptr), {});
    }
    if (!on_stopped_.empty()) {
        stop_gently();
    }
}

bool KernelDisk::is_serving() const {
    return server_ && server_->is_connected();
}

// A device never shrinks: what lies past the end of the disk just fails.
void KernelDisk::follow_size() {
    const uint64_t size = disk_.geometry().size;
    if (state_ == State::running && helper_ && size > device_size_) {
        device_size_ = size;
        helper_->request({HelperProcess::Request::Kind::grow, size});
    }
    size_timer_.arm_after(kSizeCheckInterval);
}

// The helper must be gone first, or a mount that it has begun could appear after the removal.
void KernelDisk::tear_down() {
    if (helper_) {
        state_ = State::dismissing;
        helper_->kill();
    } else {
        remove_remains();
    }
}

void KernelDisk::remove_remains() {
    const bool may_have_cached_writes =
        is_serving() && !device_path_.empty() && !disk_.geometry().read_only && !is_data_safe();
    run_helper(State::removing, [&] { remove_footprint(options_, may_have_cached_writes); });
}

void KernelDisk::finish() {
    state_ = State::stopped;
    size_timer_.cancel();
    if (const std::optional<Error> loss = device_path_.empty() ? std::nullopt : find_data_loss()) {
        if (!outcome_) {
            log::write(log::Level::error, outcome_.error().message);
        }
        outcome_ = *loss;
    }
    if (server_) {
        BlockServer::abandon(std::move(server_));
    }
    device_path_.clear();
    lock_.close();
    if (on_started_) {
        complete(std::exchange(on_started_, nullptr), outcome_);
    }
    // From a stop, in_use would mean that the disk is still in service.
    const bool looks_refused = !outcome_ && outcome_.error().code == Errc::in_use;
    complete_stops(looks_refused ? Error{Errc::io_error, outcome_.error().message} : outcome_);
}

void KernelDisk::record_failure(const Error& error) {
    if (outcome_) {
        outcome_ = error;
    }
}

void KernelDisk::complete(Completion on_done, const Result<void>& result) {
    due_completions_.emplace_back([handler = std::move(on_done), result] { handler(result); });
    deliver_completions_.schedule();
}

void KernelDisk::complete_stops(const Result<void>& result) {
    for (Completion& on_done : std::exchange(on_stopped_, {})) {
        complete(std::move(on_done), result);
    }
}

}  // namespace twinpath::exports
