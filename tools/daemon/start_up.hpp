#pragma once

#include "tools/daemon/wishes.hpp"

namespace twinpath::daemon {

// Asks for all that the command names, and decides when the daemon is ready, or has failed.
//
// A fresh start fails with any export that cannot be made, and if nothing is there by the connect
// timeout. Where applications or a boot depend on it, it serves what it can and waits for the rest.
class StartUp : Pinned {
public:
    // Called once, from the loop.
    using Completion = std::function<void(const Result<void>&)>;

    StartUp(const Export::Context& context, Registry& registry, Wishes& wishes, NbdFront& nbd,
            Completion on_done);

    // Null until it has shown, and if several disks could be it.
    mpio::Disk* default_disk() const { return default_disk_; }
    const std::optional<Error>& first_failure() const { return first_failure_; }

private:
    bool is_already_dealt_with(const ExportSpec& spec) const;
    void ask_for(const ExportSpec& spec, bool is_default);
    void take_default(ServedDisk& disk);
    void take_outcome(const ExportSpec& spec, const Result<void>& outcome);
    void open_nbd();
    void repeat_settings(bool paths_exist);
    void judge();
    void conclude(const Result<void>& outcome);

    Export::Context context_;
    Registry& registry_;
    Wishes& wishes_;
    NbdFront& nbd_;
    Completion on_done_;
    bool carries_on_;       // whatever fails
    size_t undecided_ = 0;  // wishes that have neither ended nor turned out late
    bool has_searched_ = false;
    std::optional<Error> first_failure_;
    std::optional<Error> first_delay_;
    mpio::Disk* default_disk_ = nullptr;
    Timer timer_;
};

}  // namespace twinpath::daemon
