#include "tools/target/host/lun_roster.hpp"

#include "tools/host/directories.hpp"
#include "transport/io/files.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::target {
namespace {

constexpr size_t kLargestRoster = 64 * kMiB;

LunRecord record_of(const LunSpec& lun) {
    return {.file = lun.file ? host::absolute_path(*lun.file) : "",
            .memory_size = lun.file ? 0 : lun.size.value_or(0),
            .block_size = lun.options.block_size,
            .read_only = lun.options.read_only,
            .wwid = lun.wwid,
            .allowed = lun.options.allowed};
}

// A file gets no size, so that one that has gone is not made anew.
LunSpec spec_of(uint32_t number, const LunRecord& record) {
    LunSpec lun{.wwid = record.wwid, .number = number};
    if (record.file.empty()) {
        lun.size = record.memory_size;
    } else {
        lun.file = record.file;
    }
    lun.options.block_size = record.block_size;
    lun.options.read_only = record.read_only;
    lun.options.allowed = record.allowed;
    return lun;
}

std::optional<LunRecord> given_as(const LunChanges& changes, uint32_t number) {
    const auto found = changes.given.find(number);
    return found == changes.given.end() ? std::nullopt : std::optional(found->second);
}

bool gives_the_disk_of(const LunChanges& changes, const LunRecord& lun) {
    return std::ranges::any_of(changes.given, [&](const auto& entry) {
        return (!lun.file.empty() && entry.second.file == lun.file) ||
               (lun.wwid && entry.second.wwid == lun.wwid);
    });
}

}  // namespace

Result<LunRoster> LunRoster::load(const LunStateOptions& state, verbs::Guid target,
                                  std::span<const LunSpec> given) {
    LunRoster roster;
    roster.directory_ = state.scratch_directory ? state.scratch_directory : state.state_directory;
    roster.file_name_ = to_string(target) + ".changes";
    roster.given_.assign(given.begin(), given.end());
    for (const LunSpec& lun : given) {
        roster.changes_.given[*lun.number] = record_of(lun);
    }
    // A target that serves only memory can do without a state directory.
    const Result<std::string> directory =
        roster.directory_ ? Result<std::string>(*roster.directory_) : host::state_directory();
    const std::string path = directory ? *directory + "/luns/" + roster.file_name_ : "";
    if (access(path.c_str(), F_OK) != 0) {
        return roster;
    }
    TWINPATH_TRY(host::private_directory(*directory));
    TWINPATH_TRY(host::private_directory(*directory + "/luns"));
    const Result<std::string> text = read_file(
        path, kLargestRoster, "cannot read " + quoted_text(path), "check its permissions");
    TWINPATH_TRY(text);
    const Result<LunChanges> earlier = parse_lun_changes(*text);
    if (!earlier) {
        return Error{earlier.error().code,
                     quoted_text(path) + " " + earlier.error().message +
                         "; remove it to forget what 'twinpath lun' has changed"};
    }
    roster.keep_what_holds_of(*earlier);
    roster.is_outdated_ = roster.changes_ != *earlier;
    return roster;
}

void LunRoster::keep_what_holds_of(const LunChanges& earlier) {
    // Otherwise it is another target, which only has the same address.
    const bool is_same_target = earlier.given == changes_.given ||
                                std::ranges::any_of(earlier.given, [this](const auto& entry) {
                                    return gives_the_disk_of(changes_, entry.second);
                                });
    for (const auto& [number, lun] : earlier.changed) {
        const bool is_newly_given =
            lun && gives_the_disk_of(changes_, *lun) && !gives_the_disk_of(earlier, *lun);
        const std::optional<LunRecord> before = given_as(earlier, number);
        const std::optional<LunRecord> now = given_as(changes_, number);
        // New settings are no reason to serve a file that was taken away.
        const bool stays_removed =
            !lun && before && now && !now->file.empty() && before->file == now->file;
        if (is_same_target && !is_newly_given && (before == now || stays_removed)) {
            changes_.changed[number] = lun;
            log::info("LUN {} stays {}, as 'twinpath lun' has left it", number,
                      !lun                ? "removed"
                      : lun->file.empty() ? "in memory"
                                          : quoted_text(lun->file));
        } else if (lun != now) {
            log::warning(
                "other LUNs are given than before, so what 'twinpath lun' did to LUN {} is "
                "forgotten",
                number);
        }
    }
}

std::vector<LunRoster::Entry> LunRoster::entries() const {
    std::vector<Entry> all;
    for (const LunSpec& lun : given_) {
        if (!changes_.changed.contains(*lun.number)) {
            all.push_back({lun, true});
        }
    }
    for (const auto& [number, lun] : changes_.changed) {
        if (lun) {
            all.push_back({spec_of(number, *lun), false});
        }
    }
    return all;
}

bool LunRoster::has_added(uint32_t number) const {
    const auto found = changes_.changed.find(number);
    return found != changes_.changed.end() && found->second;
}

Result<void> LunRoster::commit() {
    return std::exchange(is_outdated_, false) ? save() : Result<void>();
}

Result<void> LunRoster::note_added(uint32_t number, const LunSpec& lun) {
    return note(number, record_of(lun));
}

Result<void> LunRoster::note_removed(uint32_t number) {
    return note(number, std::nullopt);
}

// A file keeps its size by itself.
Result<void> LunRoster::note_grown(uint32_t number, uint64_t size) {
    std::optional<LunRecord> lun =
        has_added(number) ? changes_.changed[number] : given_as(changes_, number);
    if (!lun || !lun->file.empty()) {
        return {};
    }
    lun->memory_size = size;
    return note(number, lun);
}

Result<void> LunRoster::note(uint32_t number, const std::optional<LunRecord>& lun) {
    if (lun == given_as(changes_, number)) {
        changes_.changed.erase(number);
    } else {
        changes_.changed[number] = lun;
    }
    if (const Result<void> saved = save(); !saved) {
        return Error{saved.error().code, "the change is made, but will not outlast a restart: " +
                                             saved.error().message};
    }
    return {};
}

Result<void> LunRoster::save() const {
    const Result<std::string> directory = open_lun_directory(directory_);
    TWINPATH_TRY(directory);
    return host::replace_state_file(*directory + "/" + file_name_, text_of(changes_));
}

}  // namespace twinpath::target
