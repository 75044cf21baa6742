#pragma once

#include "tools/daemon/options.hpp"
#include "tools/export/keeper/keeper_link.hpp"
#include "tools/export/keeper/shared_memories.hpp"

namespace twinpath::daemon {

// What an attach has inherited, and what it leaves to its successor.
class Estate : Pinned {
public:
    static constexpr std::string_view kExportPrefix = "export ";
    static constexpr std::string_view kNbdPrefix = "nbd ";

    // Claims what a predecessor has left. The options outlive it.
    static Result<std::unique_ptr<Estate>> open(EventLoop& loop, const Options& options);

    exports::KeeperLink& keeper() { return keeper_; }
    mpio::DiskMemories* memories() { return memories_ ? &*memories_ : nullptr; }
    bool has_unflushed_writes() const { return memories_ && memories_->has_unflushed_writes(); }
    exports::keeper::Entries entries_with(std::string_view prefix) const;
    // Whether applications may be waiting for this process.
    bool has_inherited_users() const { return has_inherited_users_; }
    std::set<std::string> disks_exported_for_writing() const;
    // Whether the predecessor was killed, and had this command line and these paths.
    bool is_rerun() const { return is_rerun_; }
    // As opposed to killed.
    bool was_handed_over() const { return was_handed_over_; }
    // How long the keeper is to wait, for something that would wait that long for a path.
    std::optional<Duration> patience_for(std::optional<Duration> no_path_timeout) const;

    // Call it once the process is sure to run, and before it uses anything that it has inherited.
    Result<void> take_charge();
    void note_hand_over();

    // What was changed while this process and those before it ran.
    void note_default_disk(const std::string& wwid);
    std::optional<std::string> default_disk() const { return own_entry_.find("default_disk"); }
    void note_removal(const std::string& spec_key);
    bool was_removed(const ExportSpec& spec) const;
    void note_setting(const host::Words& request);
    std::vector<host::Words> settings() const;

private:
    Estate(EventLoop& loop, const Options& options, exports::keeper::Address address,
           exports::keeper::Inheritance inheritance);
    Result<void> open_memories();
    void store(bool is_handing_over = false);

    const Options& options_;
    exports::KeeperLink keeper_;
    tools::Parcel own_entry_;
    std::optional<exports::SharedMemories> memories_;
    bool has_inherited_users_ = false;
    bool was_handed_over_ = false;
    bool is_rerun_ = false;
};

// What a successor with an export in the same place has in common with the keeper.
std::vector<std::string> marks_of(const ExportSpec& spec);

}  // namespace twinpath::daemon
