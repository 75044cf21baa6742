#pragma once

#include "mpio/disk/disk_memory.hpp"
#include "tools/common/parcel.hpp"

// What a keeper and the attach that owns it say to each other. Each parcel has a "word".
//
//   attach -> keeper     put, erase   an entry, by its "name"
//                        commit       it has all entries, and takes over from the "predecessor"
//   keeper -> keeper     dismiss      to that predecessor
//   claimant -> keeper   claim        with its "version" and its "marks"
//   keeper -> claimant   wait         for the "owner" to end, or with none for a removal
//                        put          each entry, after which the claimant is the owner
//                        commit       that was all
//
// A keeper hangs up on a claimant that shares no mark with it.
namespace twinpath::exports::keeper {

// Raise it when a successor could not make sense of the entries, or of the memory in them.
constexpr uint64_t kVersion = 1;
static_assert(mpio::DiskMemory::kLayout == 1, "raise kVersion too");

// argv[0], by which the program knows to call run_keeper().
constexpr const char* kName = "twinpath-keeper";

using Entries = std::map<std::string, tools::Parcel>;

// How an entry is kept once its owner has gone.
struct Terms {
    static Terms unpack(const tools::Parcel& entry);
    void pack(tools::Parcel& entry) const;

    std::optional<Duration> patience = 0s;  // empty means for ever
    // It stays as long as any other entry does, and is no reason for the keeper to stay.
    bool is_incidental = false;
    // What the successor will have in common with the owner, such as a path or a mount point.
    std::vector<std::string> marks;
};

inline Terms Terms::unpack(const tools::Parcel& entry) {
    Terms terms{.patience = std::nullopt,
                .is_incidental = entry.flag("is_incidental"),
                .marks = entry.list("marks")};
    if (const std::optional<uint64_t> nanoseconds = entry.find_number("patience")) {
        terms.patience = Duration(*nanoseconds);
    }
    return terms;
}

inline void Terms::pack(tools::Parcel& entry) const {
    entry
        .set("patience", patience ? std::optional(std::to_string(patience->count())) : std::nullopt)
        .set_flag("is_incidental", is_incidental)
        .set_list("marks", marks);
}

}  // namespace twinpath::exports::keeper
