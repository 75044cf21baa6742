#include "tools/daemon/front_ends.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "tools/export/ublk/control.hpp"
#include "tools/host/directories.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::daemon {
namespace {

constexpr Duration kShutDownPatience = 2s;
// Long enough to fence a path that turns out to be dead.
constexpr Duration kClaimPatience = 5s;
constexpr Duration kTimeToMendTarget = 2min;
constexpr int kMaxBlockDevices = 256;
constexpr const char* kLinkDirectory = "/dev/disk/by-id";

// The same name in every run, by which a restart finds what a killed process left.
Result<std::string> kernel_disk_dir(const ExportOptions& options, int slot) {
    const Result<std::string> parent = host::runtime_directory();
    TWINPATH_TRY(parent);
    if (!options.mount_dir) {
        return host::private_directory(fmt::format("{}/block-{}", *parent, slot));
    }
    const std::string mount = host::absolute_path(*options.mount_dir);
    return host::private_directory(
        fmt::format("{}/mount-{:016x}", *parent, stable_hash(text_bytes(mount))));
}

exports::KernelDiskOptions kernel_disk_options(const ExportOptions& options,
                                               const std::string& directory) {
    return {.runtime_dir = directory,
            .mount_dir = options.mount_dir,
            .mkfs = options.mkfs,
            .overwrite = options.overwrite,
            .driver = options.block_driver,
            .link_dir = kLinkDirectory};
}

// It stays if a process holds it, or if a killed one has left something to be found by it.
void remove_if_unused(const std::string& directory) {
    if (const Result<FileDescriptor> lock = exports::lock_runtime_dir({directory})) {
        rmdir(directory.c_str());
    }
}

std::string name_for_messages(const mpio::Disk& disk) {
    const std::optional<uint32_t> lun = srp::number_of(disk.identity().lun);
    return lun ? fmt::format("LUN {} ({})", *lun, disk.wwid()) : "disk " + disk.wwid();
}

// A disk whose paths are down keeps its number, which must not pass to another target's disk.
bool has_lun(const mpio::Disk& disk, uint32_t number) {
    return std::ranges::any_of(disk.paths(), [&](const auto& path) {
        return (path->lists_disk || !path->path().is_active()) &&
               srp::number_of(path->lun.lun) == number;
    });
}

std::string percent_encoded(std::string_view path) {
    std::string encoded;
    for (const char character : path) {
        const auto byte = static_cast<unsigned char>(character);
        if (std::isalnum(byte) != 0 ||
            std::string_view("/._-").find(character) != std::string::npos) {
            encoded += character;
        } else {
            encoded += fmt::format("%{:02X}", byte);
        }
    }
    return encoded;
}

}  // namespace

Result<void> check_exports(const ExportOptions& options) {
    if (options.nbd_socket) {
        TWINPATH_TRY(exports::check_nbd_socket_name(*options.nbd_socket));
    }
    if (!options.needs_kernel_disk()) {
        return {};
    }
    if (options.block_driver != exports::BlockDriver::fuse && geteuid() == 0) {
        exports::ublk::load_driver();
    }
    if (!options.mount_dir) {
        // Which runtime directory is free is found later.
        TWINPATH_TRY(exports::resolve_options(kernel_disk_options(options, "/")));
        return {};
    }
    if (options.nbd_socket) {
        TWINPATH_TRY(check_outside_mount(options, *options.nbd_socket));
    }
    // A mount that a killed process left is ours only when seen from the same directory.
    const Result<std::string> directory = kernel_disk_dir(options, 0);
    TWINPATH_TRY(directory);
    Result<void> support =
        exports::check_kernel_disk_support(kernel_disk_options(options, *directory));
    remove_if_unused(*directory);
    return support;
}

Result<void> check_outside_mount(const ExportOptions& options, const std::string& path) {
    const auto as_directory = [](const std::string& name) {
        std::error_code stale_mount;
        const std::string resolved =
            std::filesystem::weakly_canonical(host::absolute_path(name), stale_mount);
        return (stale_mount ? host::absolute_path(name) : resolved) + '/';
    };
    if (options.mount_dir && as_directory(path).starts_with(as_directory(*options.mount_dir))) {
        return Error{Errc::invalid_argument,
                     fmt::format("a mount on {} would hide {}, which Twinpath needs; move either",
                                 quoted_text(*options.mount_dir), quoted_text(path))};
    }
    return {};
}

FrontEnds::FrontEnds(EventLoop& loop, mpio::Multipath& multipath, ExportOptions options)
    : loop_(loop), multipath_(multipath), options_(std::move(options)) {}

FrontEnds::~FrontEnds() {
    multipath_.on_disk_added(nullptr);
    multipath_.shut_down();
    // A request of several stages ends in the pass after its last one has failed.
    loop_.run_until(
        [this] {
            return std::ranges::all_of(
                disks_, [](const auto& disk) { return disk->requests_in_flight() == 0; });
        },
        kShutDownPatience);
    kernel_disk_.reset();
    if (!kernel_disk_dir_.empty()) {
        remove_if_unused(kernel_disk_dir_);
    }
}

Result<void> FrontEnds::start(mpio::Disk* chosen, const mpio::ClaimKey& key,
                              const Interrupted& interrupted) {
    if (options_.needs_kernel_disk() && !chosen->geometry().read_only) {
        claim_.emplace(*chosen);
        TWINPATH_TRY(
            await([&](const auto& on_done) { claim_->stake(key, options_.takes_over, on_done); },
                  interrupted));
    }
    if (options_.nbd_socket) {
        TWINPATH_ASSIGN(nbd_, exports::NbdServer::create(loop_, *options_.nbd_socket));
    }
    exports::ExportedDisk* exported = chosen != nullptr ? &export_disk(*chosen, true) : nullptr;
    for (const auto& disk : multipath_.disks()) {
        if (disk.get() != chosen) {
            export_disk(*disk, false);
        }
    }
    multipath_.on_disk_added([this](mpio::Disk& disk) { export_disk(disk, false); });
    if (!options_.needs_kernel_disk()) {
        return {};
    }
    TWINPATH_TRY(create_kernel_disk(*exported, name_for_messages(*chosen)));
    return await([this](const auto& on_done) { kernel_disk_->start(on_done); }, interrupted);
}

Result<void> FrontEnds::await(const Operation& operation, const Interrupted& interrupted) {
    // Shared, because the answer may come after we have stopped waiting.
    const auto outcome = std::make_shared<std::optional<Result<void>>>();
    operation([outcome](Result<void> result) { *outcome = std::move(result); });
    loop_.run_until([&] { return outcome->has_value() || interrupted(); });
    return outcome->value_or(Error{Errc::timed_out, "stopped before the disk was ready"});
}

void FrontEnds::give_up_claim(const Interrupted& interrupted) {
    if (claim_) {
        claim_->give_up();
        loop_.run_until([&] { return !claim_->is_worth_waiting_for() || interrupted(); },
                        kClaimPatience);
    }
}

exports::ExportedDisk& FrontEnds::export_disk(mpio::Disk& disk, bool is_chosen) {
    drains_.emplace_back(loop_, disk);
    exports::ExportedDisk& exported =
        *disks_.emplace_back(std::make_unique<exports::ExportedDisk>(loop_, disk));
    if (!nbd_) {
        return exported;
    }
    if (is_chosen && options_.mount_dir) {
        // A write from beneath would corrupt the mounted file system.
        disks_.push_back(
            std::make_unique<exports::ExportedDisk>(loop_, mounted_disk_for_nbd_.emplace(disk)));
    }
    nbd_->add_disk(*disks_.back(), is_chosen, std::bind_front(has_lun, std::cref(disk)));
    return exported;
}

Result<void> FrontEnds::create_kernel_disk(exports::ExportedDisk& disk, const std::string& name) {
    for (int slot = 0;; ++slot) {
        const Result<std::string> directory = kernel_disk_dir(options_, slot);
        TWINPATH_TRY(directory);
        exports::KernelDiskOptions options = kernel_disk_options(options_, *directory);
        options.disk_name = name;
        auto created = exports::KernelDisk::create(loop_, disk, options);
        if (created) {
            kernel_disk_ = *std::move(created);
            kernel_disk_dir_ = *directory;
            return {};
        }
        remove_if_unused(*directory);
        if (created.error().code != Errc::in_use || options_.mount_dir ||
            slot == kMaxBlockDevices) {
            return created.error();
        }
    }
}

std::string FrontEnds::nbd_uri() const {
    return nbd_
               ? "nbd+unix:///?socket=" + percent_encoded(host::absolute_path(*options_.nbd_socket))
               : "";
}

std::string FrontEnds::device_path() const {
    return kernel_disk_ ? kernel_disk_->device_path() : "";
}

Result<void> FrontEnds::stop(bool force, const Interrupted& interrupted) {
    // The kernel forgets dirty pages that it has failed to write. So those that a detach flushes
    // out wait, past its refusal, for the target to be mended.
    for (const auto& disk : multipath_.disks()) {
        disk->persevere_until(force ? Instant{} : loop_.now() + kTimeToMendTarget);
    }
    WindDown wind_down(loop_, drains_, kernel_disk_.get(), interrupted);
    const Result<void> released = force ? wind_down.release_by_force() : release_gently(wind_down);
    if (!force && !released && released.error().code == Errc::in_use) {
        return released.error();
    }
    nbd_.reset();
    const Result<void> flushed = wind_down.flush_for_good();
    give_up_claim(interrupted);
    multipath_.shut_down();

    TWINPATH_TRY(released);
    TWINPATH_TRY(check_for_untold_loss());
    if (flushed) {
        return {};
    }
    if (force) {
        return Error{
            Errc::io_error,
            fmt::format("stopped with I/O that the target has not confirmed: {}; check the data",
                        flushed.error().message)};
    }
    log::warning("all data was flushed, but the next mount may have a journal to replay: {}",
                 flushed.error().message);
    return {};
}

Result<void> FrontEnds::release_gently(WindDown& wind_down) {
    TWINPATH_TRY(wind_down.refuse_without_path());
    if (!nbd_) {
        return wind_down.release_gently();
    }
    if (nbd_->connection_count() > 0) {
        return Error{Errc::in_use, "an NBD client is connected; stop it, or use --force"};
    }
    nbd_->set_detaching(true);
    Result<void> released = wind_down.release_gently();
    nbd_->set_detaching(false);
    return released;
}

Result<void> FrontEnds::check_for_untold_loss() const {
    for (const auto& disk : disks_) {
        const mpio::CacheLosses losses = disk->cache_losses();
        if (disk->has_untold_loss() || losses.count > losses.reported) {
            return Error{
                Errc::io_error,
                fmt::format("detached, but the target lost its cache with writes to disk {} "
                            "in it, and not every client was told; check the data",
                            disk->wwid())};
        }
    }
    return {};
}

}  // namespace twinpath::daemon
