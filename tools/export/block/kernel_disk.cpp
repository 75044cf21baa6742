#include "tools/export/block/kernel_disk.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <cerrno>

#include "tools/export/block/attachment.hpp"
#include "tools/export/block/fuse_file.hpp"
#include "tools/export/block/helper_process.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

// The keeper's whole life.
void keep_attachment(const KernelDiskOptions& options, const mpio::Geometry& geometry) {
    Result<Attachment> attachment = Attachment::create(options, geometry);
    if (!attachment) {
        HelperProcess::reply(Result<void>(attachment.error()));
        return;
    }
    HelperProcess::reply(Result<std::string>(attachment->device_path()));
    while (HelperProcess::wait_for_request()) {
        HelperProcess::reply(attachment->release());
    }
}

bool is_empty_file(const std::string& path) {
    struct stat status{};
    return lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0;
}

Result<void> create_mount_point(const std::string& path) {
    if (mknod(path.c_str(), S_IFREG | S_IRUSR | S_IWUSR, 0) == 0) {
        return {};
    }
    const int cause = errno;
    if (cause == EEXIST && is_empty_file(path)) {
        return {};
    }
    return system_error(cause, "cannot create " + quoted_text(path),
                        "use an empty runtime directory");
}

Result<void> remove_mounts_and_mount_point(const KernelDiskOptions& options) {
    TWINPATH_TRY(remove_mounts(options));
    if (const std::string path = fuse_file_path(options); is_empty_file(path)) {
        unlink(path.c_str());
    }
    return {};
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
      deliver_completions_(loop, [this] {
          for (const auto& completion : std::exchange(due_completions_, {})) {
              completion();
          }
      }) {}

KernelDisk::~KernelDisk() {
    if (state_ == State::created || state_ == State::stopped) {
        return;
    }
    // With FUSE disconnected nothing can wait on this thread, so it may wait on the rest.
    disconnect_file();
    helper_.reset();
    if (const Result<void> removed = remove_mounts_and_mount_point(options_); !removed) {
        log::write(log::Level::warning, removed.error().message);
    }
}

void KernelDisk::start(Completion on_done) {
    assert(state_ == State::created);
    on_started_ = std::move(on_done);
    run_helper(State::clearing, [this] { HelperProcess::reply(remove_mounts(options_)); });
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
            helper_->request();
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
            if (const Result<void> mounted = outcome_ ? mount_file() : outcome_; !mounted) {
                record_failure(mounted.error());
                remove_remains();
                break;
            }
            run_helper(State::attaching, [this, geometry = disk_.geometry()] {
                keep_attachment(options_, geometry);
            });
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

Result<void> KernelDisk::mount_file() {
    const std::string path = fuse_file_path(options_);
    TWINPATH_TRY(create_mount_point(path));
    auto file = FuseFile::mount(loop_, disk_, path);
    TWINPATH_TRY(file);
    file_ = *std::move(file);
    // Keeps our own allocations from waiting for the writeback that we serve.
    if (prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0) < 0) {
        log::debug("not marked as an I/O flusher, which needs CAP_SYS_RESOURCE");
    }
    return {};
}

void KernelDisk::disconnect_file() {
    if (file_) {
        FuseFile::abandon(std::move(file_));
    }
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
        file_ && !device_path_.empty() && !disk_.geometry().read_only;
    run_helper(State::removing, [this, may_have_cached_writes] {
        if (may_have_cached_writes) {
            HelperProcess::reply(write_out_caches(options_));
        }
        HelperProcess::reply(remove_mounts_and_mount_point(options_));
    });
}

// Disconnecting FUSE fails all I/O, which frees a helper that waits for the disk.
void KernelDisk::check_for_stall() {
    if (!file_) {
        return;
    }
    const Duration patience = options_.forced_stop_patience;
    const Instant deadline = file_->stalled_since().value_or(loop_.now()) + patience;
    if (loop_.now() < deadline) {
        stall_timer_.arm_at(deadline);
        return;
    }
    record_failure({Errc::timed_out, "the disk has not answered for " + format_duration(patience) +
                                         "; data that was not flushed may be lost"});
    disconnect_file();
}

void KernelDisk::finish() {
    state_ = State::stopped;
    stall_timer_.cancel();
    disconnect_file();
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
