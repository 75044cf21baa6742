#include "tools/host/front_ends.hpp"

#include <fmt/core.h>

#include "tools/export/ublk/control.hpp"
#include "tools/host/directories.hpp"
#include "transport/io/text.hpp"

namespace twinpath::host {
namespace {

// How long stopping waits for a disk that has I/O and no path.
constexpr Duration kOutagePatience = 2s;
constexpr Duration kCheckInterval = 10ms;
constexpr int kMaxBlockDevices = 256;
constexpr const char* kLinkDirectory = "/dev/disk/by-id";

struct Flush final : mpio::Request {
    explicit Flush(const mpio::Disk& disk) : cursor(disk.new_loss_cursor()) {
        operation = mpio::Operation::flush;
        loss_cursor = &cursor;
    }
    void on_complete(mpio::IoStatus status) override { result = status; }

    mpio::LossCursor cursor;
    std::optional<mpio::IoStatus> result;
};

// Shared, because the answer may come after the caller has stopped waiting.
struct Pending {
    exports::KernelDisk::Completion completion() const {
        return [slot = result](Result<void> outcome) { *slot = std::move(outcome); };
    }
    bool is_done() const { return result->has_value(); }

    std::shared_ptr<std::optional<Result<void>>> result =
        std::make_shared<std::optional<Result<void>>>();
};

// The same name in every run, by which a restart finds what a killed process left.
Result<std::string> kernel_disk_dir(const ExportOptions& options, int slot) {
    const Result<std::string> parent = runtime_directory();
    TWINPATH_TRY(parent);
    if (!options.mount_dir) {
        return private_directory(fmt::format("{}/block-{}", *parent, slot));
    }
    const std::string mount = absolute_path(*options.mount_dir);
    return private_directory(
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
    // A mount that a killed process left is ours only when seen from the same directory.
    const Result<std::string> directory = kernel_disk_dir(options, 0);
    TWINPATH_TRY(directory);
    Result<void> support =
        exports::check_kernel_disk_support(kernel_disk_options(options, *directory));
    remove_if_unused(*directory);
    return support;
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
        kOutagePatience);
    kernel_disk_.reset();
    if (!kernel_disk_dir_.empty()) {
        remove_if_unused(kernel_disk_dir_);
    }
}

Result<void> FrontEnds::start(mpio::Disk& chosen, const Interrupted& interrupted) {
    if (options_.nbd_socket) {
        TWINPATH_ASSIGN(nbd_, exports::NbdServer::create(loop_, *options_.nbd_socket));
    }
    exports::ExportedDisk& exported = export_disk(chosen, true);
    for (const auto& disk : multipath_.disks()) {
        if (disk.get() != &chosen) {
            export_disk(*disk, false);
        }
    }
    multipath_.on_disk_added([this](mpio::Disk& disk) { export_disk(disk, false); });
    if (!options_.needs_kernel_disk()) {
        return {};
    }
    TWINPATH_TRY(create_kernel_disk(exported));
    const Pending started;
    kernel_disk_->start(started.completion());
    loop_.run_until([&] { return started.is_done() || interrupted(); });
    return started.result->value_or(Error{Errc::timed_out, "stopped before the disk was ready"});
}

exports::ExportedDisk& FrontEnds::export_disk(mpio::Disk& disk, bool is_default) {
    disks_.push_back(std::make_unique<exports::ExportedDisk>(loop_, disk));
    if (nbd_) {
        nbd_->add_disk(*disks_.back(), is_default);
    }
    return *disks_.back();
}

Result<void> FrontEnds::create_kernel_disk(exports::ExportedDisk& disk) {
    for (int slot = 0;; ++slot) {
        const Result<std::string> directory = kernel_disk_dir(options_, slot);
        TWINPATH_TRY(directory);
        auto created =
            exports::KernelDisk::create(loop_, disk, kernel_disk_options(options_, *directory));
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
    return nbd_ ? "nbd+unix:///?socket=" + percent_encoded(absolute_path(*options_.nbd_socket))
                : "";
}

std::string FrontEnds::device_path() const {
    return kernel_disk_ ? kernel_disk_->device_path() : "";
}

Result<void> FrontEnds::stop(bool force, const Interrupted& interrupted) {
    if (!force) {
        TWINPATH_TRY(refuse_if_busy());
    }
    Result<void> removed = stop_kernel_disk(force, interrupted);
    if (!removed && !force && removed.error().code == Errc::in_use) {
        return removed;
    }
    nbd_.reset();
    const Result<void> flushed = flush_and_disconnect(interrupted);
    return removed ? flushed : removed;
}

Result<void> FrontEnds::refuse_if_busy() const {
    if (const mpio::Disk* disk = stuck_disk()) {
        return Error{Errc::in_use,
                     fmt::format("disk {} has I/O waiting for a path; restore one, or discard the "
                                 "I/O with --force",
                                 disk->wwid())};
    }
    if (nbd_ && nbd_->connection_count() > 0) {
        return Error{Errc::in_use, "an NBD client is connected; stop it, or use --force"};
    }
    return {};
}

Result<void> FrontEnds::stop_kernel_disk(bool force, const Interrupted& interrupted) {
    if (device_path().empty() && !force) {
        return {};
    }
    if (!device_path().empty()) {
        const Pending gentle;
        kernel_disk_->stop(false, gentle.completion());
        wait_while_paths_last([&] { return gentle.is_done(); }, interrupted);
        if (gentle.is_done() && (**gentle.result || !force)) {
            return **gentle.result;
        }
    }
    if (!kernel_disk_) {
        return {};
    }
    const Pending forced;
    kernel_disk_->stop(true, forced.completion());
    loop_.run_until([&] { return forced.is_done(); });
    return **forced.result;
}

Result<void> FrontEnds::flush_and_disconnect(const Interrupted& interrupted) {
    const auto& disks = multipath_.disks();
    const auto is_idle = [&] {
        return std::ranges::all_of(
            disks, [](const auto& disk) { return disk->requests_in_flight() == 0; });
    };
    const bool drained = wait_while_paths_last(is_idle, interrupted);
    std::list<Flush> flushes;
    for (const auto& disk : disks) {
        if (disk->has_unflushed_writes()) {
            disk->submit(flushes.emplace_back(*disk));
        }
    }
    wait_while_paths_last(is_idle, interrupted);
    multipath_.shut_down();
    const auto succeeded = [](const Flush& flush) { return flush.result == mpio::IoStatus::ok; };
    if (!drained || !std::ranges::all_of(flushes, succeeded) ||
        std::ranges::any_of(disks_, &exports::ExportedDisk::has_untold_loss)) {
        return Error{Errc::io_error,
                     "stopped with I/O that the target has not confirmed; check the data"};
    }
    return {};
}

// Returns false if it gave up.
bool FrontEnds::wait_while_paths_last(const std::function<bool()>& done,
                                      const Interrupted& interrupted) {
    Duration stuck_for{};
    while (!loop_.run_until(done, kCheckInterval)) {
        stuck_for = stuck_disk() != nullptr ? stuck_for + kCheckInterval : 0s;
        if (stuck_for >= kOutagePatience || interrupted()) {
            return false;
        }
    }
    return true;
}

const mpio::Disk* FrontEnds::stuck_disk() const {
    for (const auto& disk : multipath_.disks()) {
        const mpio::DiskState state = disk->state();
        if (disk->requests_in_flight() > 0 &&
            (state == mpio::DiskState::queueing || state == mpio::DiskState::failed)) {
            return disk.get();
        }
    }
    return nullptr;
}

}  // namespace twinpath::host
