#include "tools/daemon/export.hpp"

#include "tools/export/helper/checks.hpp"
#include "tools/host/directories.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::daemon {
namespace {

using exports::KernelDisk;

constexpr int kMaxBlockDevices = 4096;
constexpr const char* kLinkDirectory = "/dev/disk/by-id";

// The runtime directory has the same name in every run, by which a later one finds what killed
// processes left. A device that has no place takes the first slot that is free.
template <typename Try>
auto with_kernel_disk_options(const Options& options, const ExportSpec& spec, const Try& attempt)
    -> decltype(attempt(KernelDisk::Options())) {
    const Result<std::string> parent = host::runtime_directory();
    TWINPATH_TRY(parent);
    KernelDisk::Options own{.mount_dir = spec.mount_dir,
                            .mkfs = spec.mkfs,
                            .overwrite = spec.overwrite,
                            .mount_options = spec.mount_options,
                            .file = spec.file,
                            .driver = spec.block_driver,
                            .needs_device = spec.block,
                            .waits_for_successor = !options.is_transient};
    if (!spec.file) {
        own.link_dir = kLinkDirectory;
    }
    for (const auto& path : {std::optional(options.control_path), options.nbd_socket,
                             options.initiator.state_directory}) {
        if (path) {
            own.needed_paths.push_back(host::absolute_path(*path));
        }
    }
    if (const std::optional<std::string> place = spec.place()) {
        own.runtime_dir = fmt::format("{}/{}-{:016x}", *parent, spec.file ? "file" : "mount",
                                      stable_hash(text_bytes(host::absolute_path(*place))));
        return attempt(own);
    }
    for (int slot = 0;; ++slot) {
        own.runtime_dir = fmt::format("{}/block-{}", *parent, slot);
        auto outcome = attempt(own);
        if (outcome || outcome.error().code != Errc::in_use || slot == kMaxBlockDevices) {
            return outcome;
        }
    }
}

}  // namespace

Result<void> check_exports(const Options& options) {
    const std::vector<ExportSpec> all = options.all_exports();
    for (const ExportSpec& spec : all) {
        if (std::ranges::none_of(all,
                                 [&](const ExportSpec& other) { return other.encloses(spec); })) {
            TWINPATH_TRY(
                with_kernel_disk_options(options, spec, exports::check_kernel_disk_support));
        }
    }
    return {};
}

Export::Export(const Context& context, ExportSpec spec, std::string wwid)
    : context_(context), spec_(std::move(spec)), spec_key_(spec_.key()), wwid_(std::move(wwid)) {}

Export::Export(const Context& context, const tools::Parcel& entry)
    : context_(context),
      spec_(ExportSpec::unpack(entry)),
      spec_key_(entry.text("spec_key")),
      wwid_(entry.text("wwid")),
      lun_(entry.find_number("lun")),
      patience_(exports::keeper::Terms::unpack(entry).patience),
      inherited_(entry),
      kernel_disk_(KernelDisk::inherit(context.loop, exports::DeviceRecord::unpack(entry),
                                       [this] { update_entry(); })) {
    // Only the kernel disk may hold it, which ends the connection by closing it.
    inherited_->set_descriptor("fuse", nullptr);
    if (!kernel_disk_->record().options.geometry.read_only) {
        context.host.multipath().expect_writes(wwid_);
    }
}

void Export::start(ServedDisk& disk, Completion on_done) {
    disk_ = &disk;
    lun_ = disk.lun();
    patience_ = disk.disk.options().no_path_timeout;
    on_started_ = std::move(on_done);
    if (inherited_) {
        disk.claim.inherit(*inherited_);
        spec_ = spec_.once_more(wwid_);
    }
    claim();
}

void Export::claim() {
    if (disk_->disk.geometry().read_only || disk_->claim.is_held()) {
        return start_kernel_disk();
    }
    state_ = State::claiming;
    while_claiming_ = std::make_shared<Export*>(this);
    disk_->claim.stake(context_.host.claim_key(spec_.is_shared), spec_.takes_over,
                       [asker = std::weak_ptr(while_claiming_)](const Result<void>& staked) {
                           if (const std::shared_ptr<Export*> self = asker.lock()) {
                               staked ? (*self)->start_kernel_disk()
                                      : (*self)->conclude_start(staked);
                           }
                       });
}

void Export::start_kernel_disk() {
    state_ = State::starting;
    if (!disk_->disk.geometry().read_only) {
        context_.host.multipath().expect_writes(wwid_);
    }
    if (const Result<void> created = inherited_ ? Result<void>{} : create_kernel_disk(); !created) {
        return conclude_start(created);
    }
    kernel_disk_->start(disk_->exported, [this](const Result<void>& started) {
        const bool was_inherited = std::exchange(inherited_, std::nullopt).has_value();
        if (was_inherited && !started && started.error().code == Errc::not_found) {
            log::error("{}; exporting it afresh", started.error().message);
            return start_kernel_disk();
        }
        conclude_start(started);
    });
}

Result<void> Export::create_kernel_disk() {
    TWINPATH_TRY(context_.estate.keeper().take_charge());
    const auto create = [this](KernelDisk::Options options) {
        options.disk_name = lun_ ? fmt::format("LUN {} ({})", *lun_, wwid_) : "disk " + wwid_;
        options.vendor = disk_->disk.identity().vendor;
        options.product = disk_->disk.identity().product;
        return KernelDisk::create(context_.loop, std::move(options), [this] { update_entry(); });
    };
    TWINPATH_ASSIGN(kernel_disk_, with_kernel_disk_options(context_.options, spec_, create));
    return {};
}

void Export::stop_starting() {
    inherited_.reset();
    if (state_ == State::claiming) {
        while_claiming_.reset();
        conclude_start(Error{Errc::invalid_state, "stopped before the export was ready"});
    }
}

void Export::conclude_start(const Result<void>& result) {
    state_ = result ? State::serving : State::failed;
    std::exchange(on_started_, nullptr)(result);
}

void Export::update_entry() {
    const std::string name = std::string(Estate::kExportPrefix) + wwid_;
    if (kernel_disk_->has_stopped()) {
        return context_.estate.keeper().erase(name);
    }
    tools::Parcel entry = kernel_disk_->record().pack();
    spec_.pack(entry);
    entry.set("spec_key", spec_key_);
    if (lun_) {
        entry.set_number("lun", *lun_);
    }
    if (disk_ != nullptr) {
        disk_->claim.pack(entry);
    }
    context_.estate.keeper().put(
        name, entry,
        {.patience = kernel_disk_->is_established() ? context_.estate.patience_for(patience_)
                                                    : std::optional<Duration>(0s),
         .marks = marks_of(spec_)});
}

}  // namespace twinpath::daemon
