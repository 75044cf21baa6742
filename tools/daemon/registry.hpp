#pragma once

#include "tools/daemon/nbd_front.hpp"
#include "tools/daemon/removal.hpp"

namespace twinpath::daemon {

// A completion for when nobody waits.
void log_failure(const Result<void>& result);

// The disks of one attach and their exports, each of which is added, adopted and removed while the
// others go on.
class Registry : Pinned {
public:
    using Completion = Export::Completion;

    // Adopts the estate's exports as their disks show.
    Registry(const Export::Context& context, NbdFront& nbd);
    ~Registry();

    const std::list<Export>& exports() const { return exports_; }
    const Export* export_of(const mpio::Disk& disk) const;
    ServedDisk& served(const mpio::Disk& disk);
    // Whether an export is being set up or removed.
    bool is_changing() const;
    // Whether an inherited export is yet to be served: one whose disk has shown, or with
    // `or_waiting` any.
    bool is_taking_over(bool or_waiting) const;
    bool has_disk(const std::string& wwid) const;
    bool is_removing() const { return !removals_.empty(); }
    bool is_removing(const Export& exported) const;

    // Either `on_done` may be called from inside the call. A start that fails leaves nothing
    // behind.
    void add(const ExportSpec& spec, ServedDisk& disk, Completion on_done);
    // Without `force` it refuses, with Errc::in_use, unless nobody uses the disk and all its data
    // can be written and flushed. Any other error comes once it has gone, and says what may be
    // lost.
    void remove(const Export& exported, bool force, Completion on_done);
    // Likewise, and also flushes the disks that only NBD has used. No removal may be under way.
    void remove_all(bool force, Completion on_done);
    void hurry_removals(const std::string& reason);
    // Is told of an inherited export that has been removed since its disk has not come back.
    void on_abandoned(std::function<void(const ExportSpec&)> handler) {
        on_abandoned_ = std::move(handler);
    }

    // For a hand-over: the first stops taking requests, and the last leaves the exports as they
    // are.
    void wind_up();
    bool has_wound_up() const;
    void let_go();

    // Once multipath has shut down.
    bool are_disks_idle() const { return std::ranges::all_of(disks_, &ServedDisk::is_idle); }

private:
    void on_disk_added(mpio::Disk& disk);
    void adopt_waiting_exports();
    void start(Export& exported, ServedDisk& disk, Completion on_done);
    Result<void> check_removable(const Export& exported, bool force) const;
    void start_removal(const std::vector<Removal::Item>& items, bool force, bool disks_stay,
                       Completion on_done);
    void offer_by_nbd(ServedDisk& disk);
    Result<void> check_for_untold_loss() const;

    Export::Context context_;
    NbdFront& nbd_;
    Instant began_;
    bool is_winding_up_ = false;
    bool has_searched_ = false;
    std::list<ServedDisk> disks_;
    std::list<Export> exports_;
    std::list<std::optional<Removal>> removals_;
    std::function<void(const ExportSpec&)> on_abandoned_;
    Timer adoption_;
};

}  // namespace twinpath::daemon
