#include "tools/daemon/registry.hpp"

#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::daemon {
namespace {

constexpr Duration kAdoptionCheckInterval = 100ms;
constexpr Duration kFirstSearchInterval = 10ms;

bool is_being_set_up(const Export& exported) {
    return exported.state() == Export::State::claiming ||
           exported.state() == Export::State::starting;
}

Error nbd_client_is_connected() {
    return {Errc::in_use, "an NBD client is connected; stop it, or use --force"};
}

Error still_being_set_up() {
    return {Errc::in_use, "an export is still being set up; wait, or use --force"};
}

}  // namespace

void log_failure(const Result<void>& result) {
    if (!result) {
        log::write(log::Level::error, result.error().message);
    }
}

Registry::Registry(const Export::Context& context, NbdFront& nbd)
    : context_(context),
      nbd_(nbd),
      began_(context.loop.now()),
      adoption_(context.loop, [this] { adopt_waiting_exports(); }) {
    for (const auto& [name, entry] : context.estate.entries_with(Estate::kExportPrefix)) {
        exports_.emplace_back(context_, entry);
    }
    context_.host.multipath().on_disk_added(std::bind_front(&Registry::on_disk_added, this));
    adoption_.arm_after(0s);
}

Registry::~Registry() {
    context_.host.multipath().on_disk_added(nullptr);
    let_go();
    nbd_.close();
    context_.host.multipath().shut_down();
}

void Registry::on_disk_added(mpio::Disk& disk) {
    offer_by_nbd(disks_.emplace_back(context_.loop, disk));
    adoption_.arm_after(0s);
}

void Registry::offer_by_nbd(ServedDisk& disk) {
    const Export* exported = export_of(disk.disk);
    const bool is_mounted = exported != nullptr && exported->spec().mount_dir;
    nbd_.offer(disk, is_mounted ? NbdFront::Access::read_only : NbdFront::Access::full);
}

void Registry::adopt_waiting_exports() {
    for (Export& exported : exports_) {
        if (exported.state() != Export::State::waiting || is_removing(exported) || is_winding_up_) {
            continue;
        }
        const auto disk = std::ranges::find_if(disks_, [&](const ServedDisk& served) {
            return served.disk.wwid() == exported.wwid();
        });
        const std::optional<Duration> patience = exported.patience();
        if (disk != disks_.end()) {
            start(exported, *disk, log_failure);
        } else if (patience && context_.loop.now() - began_ >= *patience) {
            start_removal({{nullptr, &exported}}, true, true,
                          [this, spec = exported.spec().once_more(exported.wwid())](
                              const Result<void>& removed) {
                              log_failure(removed);
                              on_abandoned_(spec);
                          });
        } else {
            // No disk shows until a search has ended, and the wishes may be held.
            has_searched_ = has_searched_ || context_.host.disks().look_for(
                                                 {exported.wwid()}, context_.loop.now() - began_,
                                                 context_.options.connect_timeout);
            adoption_.arm_by(context_.loop.now() +
                             (has_searched_ ? kAdoptionCheckInterval : kFirstSearchInterval));
        }
    }
}

const Export* Registry::export_of(const mpio::Disk& disk) const {
    const auto found = std::ranges::find(exports_, disk.wwid(), &Export::wwid);
    return found == exports_.end() ? nullptr : &*found;
}

ServedDisk& Registry::served(const mpio::Disk& disk) {
    return *std::ranges::find_if(disks_,
                                 [&](const ServedDisk& served) { return &served.disk == &disk; });
}

bool Registry::is_changing() const {
    return is_removing() || std::ranges::any_of(exports_, is_being_set_up);
}

bool Registry::has_disk(const std::string& wwid) const {
    return std::ranges::any_of(
        disks_, [&](const ServedDisk& served) { return served.disk.wwid() == wwid; });
}

bool Registry::is_taking_over(bool or_waiting) const {
    return std::ranges::any_of(exports_, [&](const Export& exported) {
        return exported.is_being_taken_over() && (or_waiting || has_disk(exported.wwid()));
    });
}

bool Registry::is_removing(const Export& exported) const {
    return std::ranges::any_of(removals_,
                               [&](const auto& removal) { return removal->includes(exported); });
}

void Registry::add(const ExportSpec& spec, ServedDisk& disk, Completion on_done) {
    assert(export_of(disk.disk) == nullptr);
    if (spec.mount_dir && nbd_.has_client_of(disk)) {
        return on_done(Error{Errc::in_use,
                             "an NBD client has the disk, and could write beneath "
                             "the mount; stop it first"});
    }
    if (disk.claim.is_giving_up()) {
        return on_done(Error{Errc::in_use,
                             "the disk's last claim is still being given up; try "
                             "again once it has a path"});
    }
    Export& exported = exports_.emplace_back(context_, spec, disk.disk.wwid());
    offer_by_nbd(disk);
    start(exported, disk, std::move(on_done));
}

void Registry::start(Export& exported, ServedDisk& disk, Completion on_done) {
    exported.start(disk,
                   [this, &exported, on_done = std::move(on_done)](const Result<void>& started) {
                       if (started || is_removing(exported)) {
                           return on_done(started);
                       }
                       start_removal({{exported.disk(), &exported}}, true, true,
                                     [on_done, started](const Result<void>&) { on_done(started); });
                   });
}

Result<void> Registry::check_removable(const Export& exported, bool force) const {
    if (is_removing(exported)) {
        return Error{Errc::in_use, "it is being removed already; wait for that"};
    }
    for (const Export& other : exports_) {
        if (exported.spec().encloses(other.spec())) {
            return Error{Errc::in_use,
                         fmt::format("the export of disk {} is in it, at {}; remove that first",
                                     other.wwid(), quoted_text(*other.spec().place()))};
        }
    }
    if (!force && is_being_set_up(exported)) {
        return still_being_set_up();
    }
    if (!force && exported.disk() != nullptr && nbd_.has_client_of(*exported.disk())) {
        return nbd_client_is_connected();
    }
    return {};
}

void Registry::remove(const Export& exported, bool force, Completion on_done) {
    if (const Result<void> removable = check_removable(exported, force); !removable) {
        return on_done(removable);
    }
    if (exported.disk() != nullptr) {
        nbd_.offer(*exported.disk(), NbdFront::Access::none);
    }
    Export& own = *std::ranges::find(exports_, exported.wwid(), &Export::wwid);
    start_removal({{own.disk(), &own}}, force, true, std::move(on_done));
}

void Registry::remove_all(bool force, Completion on_done) {
    if (!force && nbd_.has_clients()) {
        // A client that waits for a path cannot be stopped gently, so that is the thing to say.
        for (const ServedDisk& disk : disks_) {
            if (const Result<void> reachable = disk.drain.refuse_without_path(false); !reachable) {
                return on_done(reachable);
            }
        }
        return on_done(nbd_client_is_connected());
    }
    if (!force && is_changing()) {
        return on_done(still_being_set_up());
    }
    std::vector<Removal::Item> items;
    for (Export& exported : exports_) {
        items.push_back({exported.disk(), &exported});
    }
    for (ServedDisk& disk : disks_) {
        if (std::ranges::count(items, &disk, &Removal::Item::disk) == 0) {
            items.push_back({&disk, nullptr});
        }
    }
    force ? nbd_.close() : nbd_.set_detaching(true);
    start_removal(items, force, false,
                  [this, on_done = std::move(on_done)](const Result<void>& removed) {
                      nbd_.set_detaching(false);
                      // A loss that the kernel's disk has reported need not be told twice.
                      on_done(removed ? check_for_untold_loss() : removed);
                  });
}

void Registry::start_removal(const std::vector<Removal::Item>& items, bool force, bool disks_stay,
                             Completion on_done) {
    const auto removal = removals_.emplace(removals_.end());
    removal->emplace(
        context_.loop, items, force, disks_stay,
        [this, removal, items, on_done = std::move(on_done)](const Result<void>& outcome) {
            for (const Removal::Item& item : (*removal)->removed()) {
                exports_.remove_if(
                    [&](const Export& exported) { return &exported == item.exported; });
            }
            removals_.erase(removal);
            for (const Removal::Item& item : items) {
                if (item.disk != nullptr) {
                    offer_by_nbd(*item.disk);
                }
            }
            adoption_.arm_after(0s);
            on_done(outcome);
        });
    for (const Removal::Item& item : items) {
        if (force && item.exported != nullptr) {
            item.exported->stop_starting();
        }
    }
}

void Registry::hurry_removals(const std::string& reason) {
    for (std::optional<Removal>& removal : removals_) {
        removal->hurry(reason);
    }
}

Result<void> Registry::check_for_untold_loss() const {
    for (const ServedDisk& served : disks_) {
        const mpio::CacheLosses losses = served.disk.cache_losses();
        if (served.exported.has_untold_loss() || served.exported_read_only.has_untold_loss() ||
            losses.count > losses.reported) {
            return Error{
                Errc::io_error,
                fmt::format("detached, but the target lost its cache with writes to disk {} "
                            "in it, and not every client was told; check the data",
                            served.disk.wwid())};
        }
    }
    return {};
}

void Registry::wind_up() {
    is_winding_up_ = true;
    for (const Export& exported : exports_) {
        if (exported.kernel_disk() != nullptr) {
            exported.kernel_disk()->wind_up();
        }
    }
}

// What has no path is not going to complete.
bool Registry::has_wound_up() const {
    return std::ranges::all_of(exports_, [](const Export& exported) {
        return exported.kernel_disk() == nullptr || exported.kernel_disk()->is_idle() ||
               (exported.disk() != nullptr && !exported.disk()->drain.has_path());
    });
}

void Registry::let_go() {
    removals_.clear();
    exports_.clear();
}

}  // namespace twinpath::daemon
