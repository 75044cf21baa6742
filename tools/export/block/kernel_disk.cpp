#include "tools/export/block/kernel_disk.hpp"

#include "tools/common/memory_pressure.hpp"
#include "tools/export/block/attachment.hpp"
#include "tools/export/block/footprint.hpp"
#include "tools/export/block/fuse_file.hpp"
#include "tools/export/block/helper_process.hpp"
#include "tools/export/block/loop_device.hpp"
#include "tools/export/ublk/ublk_device.hpp"
#include "tools/export/ublk/ublk_queue.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

constexpr Duration kSizeCheckInterval = 500ms;

// The keeper's whole life, once it has the device.
void keep(Attachment attachment) {
    if (const Result<void> ready = attachment.set_up(); !ready) {
        HelperProcess::reply(ready);
        return;
    }
    HelperProcess::outlive_parent();  // to remove the link
    HelperProcess::reply(Result<std::string>(attachment.device().path()));
    while (const auto request = HelperProcess::wait_for_request()) {
        if (request->kind == HelperProcess::Request::Kind::release) {
            HelperProcess::reply(attachment.release());
        } else if (const Result<void> grown = attachment.device().grow(request->size); !grown) {
            HelperProcess::warn(grown.error().message);
        }
    }
}

void remove_footprint(const KernelDiskOptions& options, bool write_out_first) {
    if (options.link_dir) {
        DeviceLink::remove_stale(*options.link_dir);
    }
    const Footprint footprint(options);
    if (write_out_first) {
        HelperProcess::reply(footprint.write_out_caches());
    }
    HelperProcess::reply(footprint.remove());
}

Error helper_died() {
    return {Errc::io_error,
            "the process that manages the block device was killed; detach with --force and "
            "attach again"};
}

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
      stall_timer_(loop, [this] { check_for_stall(); }),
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
        ask_keeper_to_release();
    }
}

void KernelDisk::ask_keeper_to_release() {
    switch (state_) {
        case State::created:
        case State::stopped:
            complete_stops({});
            break;
        case State::clearing:
        case State::attaching:
            complete_stops(Error{Errc::invalid_state,
                                 "the block device is still being set up; wait, or use --force"});
            break;
        case State::running:
            if (!helper_) {
                complete_stops(helper_died());
                break;
            }
            state_ = State::releasing;
            helper_->request({HelperProcess::Request::Kind::release});
            break;
        case State::releasing:
        case State::dismissing:
        case State::removing:
            break;
    }
}

void KernelDisk::stop_by_force() {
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
        case State::releasing:
            tear_down();
            break;
        case State::dismissing:
        case State::removing:
            break;
    }
    check_for_stall();
}

void KernelDisk::run_helper(State state, const std::function<void()>& body) {
    state_ = state;
    auto helper = HelperProcess::start(
        loop_, body, [this](const Result<std::string>& reply) { on_helper_reply(reply); },
        [this] { on_helper_exit(); });
    if (!helper) {
        record_failure(helper.error());
        on_helper_exit();
        return;
    }
    helper_ = *std::move(helper);
}

void KernelDisk::on_helper_reply(const Result<std::string>& reply) {
    switch (state_) {
        case State::attaching:
            if (reply) {
                state_ = State::running;
                device_path_ = *reply;
                follow_size();
                complete(std::exchange(on_started_, nullptr), {});
                break;
            }
            [[fallthrough]];
        case State::clearing:
        case State::removing:
            if (!reply) {
                record_failure(reply.error());
            }
            break;
        case State::releasing:
            if (reply) {
                tear_down();
            } else {
                state_ = State::running;
                complete_stops(reply.error());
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
            record_failure(helper_died());  // unless it has said why it gave up
            remove_remains();
            break;
        case State::running:
        case State::releasing:
            log::write(log::Level::error, helper_died().message);
            state_ = State::running;
            complete_stops(helper_died());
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
        return
            [id, server = getpid(), geometry] { return UblkDevice::start(id, server, geometry); };
    }
    const std::string path = fuse_file_path(options_);
    TWINPATH_ASSIGN(server_, FuseFile::mount(loop_, disk_, path));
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
    run_helper(State::attaching, [&] {
        Result<std::unique_ptr<HeldDevice>> device = (*make_device)();
        if (device) {
            keep({*std::move(device), options_, disk_.geometry(), disk_.wwid()});
        } else {
            HelperProcess::reply(Result<void>(device.error()));
        }
    });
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
        is_serving() && !device_path_.empty() && !disk_.geometry().read_only;
    run_helper(State::removing, [&] { remove_footprint(options_, may_have_cached_writes); });
}

// Disconnecting fails all I/O, which frees a helper that waits for the disk.
void KernelDisk::check_for_stall() {
    if (!is_serving()) {
        return;
    }
    const Duration patience = options_.forced_stop_patience;
    const Instant deadline = server_->stalled_since().value_or(loop_.now()) + patience;
    if (loop_.now() < deadline) {
        stall_timer_.arm_at(deadline);
        return;
    }
    record_failure({Errc::timed_out, "the disk has not answered for " + format_duration(patience) +
                                         "; data that was not flushed may be lost"});
    server_->disconnect();
}

void KernelDisk::finish() {
    state_ = State::stopped;
    stall_timer_.cancel();
    size_timer_.cancel();
    if (server_) {
        BlockServer::abandon(std::move(server_));
    }
    device_path_.clear();
    lock_.close();
    if (on_started_) {
        complete(std::exchange(on_started_, nullptr), outcome_);
    }
    complete_stops(outcome_);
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
