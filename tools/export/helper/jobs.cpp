#include "tools/export/helper/jobs.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>

#include "tools/export/block/block_server.hpp"
#include "tools/export/block/helper_process.hpp"
#include "tools/export/fuse2fs/user_mount.hpp"
#include "tools/export/helper/checks.hpp"
#include "tools/export/helper/device_link.hpp"
#include "tools/export/helper/device_mount.hpp"
#include "tools/export/helper/footprint.hpp"
#include "tools/export/helper/fuse_mount.hpp"
#include "tools/export/helper/loop_device.hpp"
#include "tools/export/helper/ublk_device.hpp"
#include "tools/export/helper/udev.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

using tools::Parcel;

void reply(const Result<Parcel>& result) {
    Parcel parcel = result ? *result : Parcel().set("text", result.error().message);
    parcel.set_flag("reply", true);
    if (!result) {
        parcel.set_number("error", to_underlying(result.error().code));
    }
    parcel.send(STDIN_FILENO);
}

Result<Parcel> as_reply(const Result<void>& result) {
    TWINPATH_TRY(result);
    return Parcel();
}

Result<Parcel> as_complaint(const Result<std::string>& result) {
    TWINPATH_TRY(result);
    return Parcel().set("complaint", *result);
}

HelperJob job_in(const Parcel& request) {
    return static_cast<HelperJob>(request.number("job"));
}

ublk::DeviceId ublk_id_in(const Parcel& parcel) {
    return ublk::DeviceId{static_cast<uint32_t>(parcel.number("ublk_id"))};
}

// The kernel caches nothing of a file of ours.
class FileMount final : public Releasable {
public:
    explicit FileMount(KernelDiskOptions options) : options_(std::move(options)) {}

    Result<std::string> write_out(const Interrupted& /*interrupted*/) override {
        if (const std::optional<std::string> process = find_opener(*options_.file)) {
            return Error{Errc::in_use,
                         fmt::format("{} is still open in process {}; stop that, or use --force",
                                     quoted_text(*options_.file), *process)};
        }
        return std::string();
    }

    Result<void> resume() override { return {}; }

    Result<void> release() override {
        const std::optional<MountEntry> top = top_mount_at(*options_.file);
        if (top && top->source == Footprint::fuse_source(options_)) {
            TWINPATH_TRY(unmount_fuse(top->path, false));
            remove_if_empty(top->path);
        }
        return {};
    }

private:
    KernelDiskOptions options_;
};

Result<void> remove_footprint(const KernelDiskOptions& options, bool is_served) {
    const Footprint footprint(options);
    if (!is_served) {
        footprint.fail_waiting_requests();
    }
    TWINPATH_TRY(footprint.remove());
    if (options.link_dir) {
        remove_stale_device_links(*options.link_dir);
    }
    return {};
}

// What a server needs. This process must hold none of it when it first touches the disk, or it
// would wait on itself if the server died.
Result<Parcel> prepare_for_server(const KernelDiskOptions& options, const Parcel& request) {
    TWINPATH_TRY(remove_footprint(options, false));
    TWINPATH_TRY(Footprint::claim(options));
    Result<FileDescriptor> memory =
        BlockServer::create_memory({.losses_known = request.number("losses_known")});
    TWINPATH_TRY(memory);
    Parcel prepared;
    options.pack(prepared);
    prepared.set_descriptor("buffers", tools::share(*std::move(memory)));
    if (options.driver == BlockDriver::ublk) {
        const Result<ublk::DeviceId> id = ublk::add_device(
            {Footprint::ublk_mark(options), options.geometry, BlockServer::kQueueDepth,
             BlockServer::kMaxTransfer, options.waits_for_successor});
        TWINPATH_TRY(id);
        return prepared.set_number("ublk_id", to_underlying(*id));
    }
    const std::string path = options.file.value_or(backing_file_path(options));
    Result<FileDescriptor> connection =
        mount_fuse_file(path, Footprint::fuse_source(options), options.geometry.read_only);
    if (!connection) {
        remove_if_empty(path);
        return connection.error();
    }
    return prepared.set_descriptor("fuse", tools::share(*std::move(connection)));
}

Result<Parcel> set_up(const Parcel& request) {
    const Result<KernelDiskOptions> options = resolve_options(KernelDiskOptions::unpack(request));
    TWINPATH_TRY(options);
    ublk::DeviceId ublk_id{};
    {
        const Result<Parcel> prepared = prepare_for_server(*options, request);
        TWINPATH_TRY(prepared);
        ublk_id = ublk_id_in(*prepared);
        reply(prepared);
    }
    if (options->file) {
        return Parcel();
    }
    if (options->driver == BlockDriver::fuse2fs) {
        return as_reply(UserMount(*options).set_up());
    }
    Result<std::unique_ptr<HeldDevice>> device =
        options->driver == BlockDriver::ublk
            ? UblkDevice::start(ublk_id, getppid())
            : LoopDevice::attach(backing_file_path(*options), options->geometry);
    TWINPATH_TRY(device);
    const std::string path = (*device)->path();
    const dev_t number = (*device)->number();
    DeviceMount mount(*std::move(device), *options);
    TWINPATH_TRY(mount.set_up());
    const tools::SharedDescriptor link = tools::share(mount.create_link());
    if (const Result<void> announced = announce_to_udev(*options, number); !announced) {
        log::write(log::Level::warning, announced.error().message);
    }
    return Parcel().set("device", path).set_descriptor("link", link);
}

Result<std::unique_ptr<HeldDevice>> hold_device(const Parcel& request) {
    const KernelDiskOptions options = KernelDiskOptions::unpack(request);
    return options.driver == BlockDriver::ublk
               ? UblkDevice::hold(ublk_id_in(request))
               : LoopDevice::hold(request.text("device"), backing_file_path(options));
}

Result<void> mount_again(const Parcel& request) {
    KernelDiskOptions options = KernelDiskOptions::unpack(request);
    options.mkfs.reset();
    options.overwrite = false;
    TWINPATH_TRY(resolve_options(options));
    if (options.driver == BlockDriver::fuse2fs) {
        return UserMount(options).set_up();
    }
    if (top_mount_at(*options.mount_dir)) {
        return {};
    }
    Result<std::unique_ptr<HeldDevice>> device = hold_device(request);
    TWINPATH_TRY(device);
    return DeviceMount(*std::move(device), options).set_up();
}

Result<void> grow(const Parcel& request) {
    const Result<std::unique_ptr<HeldDevice>> device = hold_device(request);
    TWINPATH_TRY(device);
    return (*device)->grow(request.number("size"));
}

bool has_request() {
    pollfd query{.fd = STDIN_FILENO, .events = POLLIN};
    return poll(&query, 1, 0) > 0;
}

[[noreturn]] void stop_gently(Releasable& releasable) {
    reply(as_complaint(releasable.write_out(has_request)));
    Parcel next;
    const bool is_asked = next.receive(STDIN_FILENO) == Parcel::Transfer::done;
    reply(as_reply(is_asked && job_in(next) == HelperJob::release ? releasable.release()
                                                                  : releasable.resume()));
    // A thread may still be in a sync, which nothing interrupts.
    _exit(0);
}

void write_out(const Parcel& request) {
    const KernelDiskOptions options = KernelDiskOptions::unpack(request);
    if (options.file) {
        FileMount file(options);
        stop_gently(file);
    }
    if (options.driver == BlockDriver::fuse2fs) {
        UserMount mount(options);
        stop_gently(mount);
    }
    Result<std::unique_ptr<HeldDevice>> device = hold_device(request);
    if (!device) {
        return reply(device.error());
    }
    DeviceMount mount(*std::move(device), options);
    stop_gently(mount);
}

Result<void> remove(const Parcel& request) {
    const KernelDiskOptions options = KernelDiskOptions::unpack(request);
    if (request.flag("writes_out")) {
        reply(as_complaint(Footprint(options).write_out_caches()));
    }
    return remove_footprint(options, request.flag("is_served"));
}

void do_job(const Parcel& request) {
    switch (job_in(request)) {
        case HelperJob::set_up:
            return reply(set_up(request));
        case HelperJob::mount:
            return reply(as_reply(mount_again(request)));
        case HelperJob::grow:
            return reply(as_reply(grow(request)));
        case HelperJob::write_out:
            return write_out(request);
        case HelperJob::remove:
            return reply(as_reply(remove(request)));
        case HelperJob::resume:
        case HelperJob::release:
            break;
    }
}

}  // namespace

void run_helper() {
    prctl(PR_SET_NAME, HelperProcess::kName);
    // A service manager may signal every process. The order of stopping is the parent's to decide.
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR2}) {
        std::signal(signal, SIG_IGN);
    }
    log::redirect([](log::Level level, std::string_view text) {
        Parcel()
            .set_number("log_level", to_underlying(level))
            .set("text", std::string(text))
            .send(STDIN_FILENO);
    });
    if (Parcel request; request.receive(STDIN_FILENO) == Parcel::Transfer::done) {
        do_job(request);
    }
    _exit(0);
}

}  // namespace twinpath::exports
