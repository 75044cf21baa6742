#pragma once

#include "tools/target/host/lun_files.hpp"
#include "tools/target/host/lun_stores.hpp"

namespace twinpath::target {

// Which LUNs a target is to serve: those that it was given, as 'twinpath lun' has changed them in
// this run and earlier ones. Where the given ones are no longer what they were, they count.
class LunRoster {
public:
    struct Entry {
        LunSpec lun;
        bool is_given = false;
    };

    // `given` are numbered.
    static Result<LunRoster> load(const LunStateOptions& state, verbs::Guid target,
                                  std::span<const LunSpec> given);

    // The given ones come first.
    std::vector<Entry> entries() const;
    bool has_added(uint32_t number) const;

    // Forgets for good the changes that load() has found outdated.
    Result<void> commit();
    // Each is durable when it returns.
    Result<void> note_added(uint32_t number, const LunSpec& lun);
    Result<void> note_removed(uint32_t number);
    Result<void> note_grown(uint32_t number, uint64_t size);

private:
    LunRoster() = default;

    void keep_what_holds_of(const LunChanges& earlier);
    Result<void> note(uint32_t number, const std::optional<LunRecord>& lun);
    Result<void> save() const;

    std::optional<std::string> directory_;  // else the user's own state directory
    std::string file_name_;
    std::vector<LunSpec> given_;
    LunChanges changes_;
    bool is_outdated_ = false;
};

}  // namespace twinpath::target
