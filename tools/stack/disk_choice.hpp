#pragma once

#include <span>

#include "initiator/path.hpp"

namespace twinpath::stack {

struct DiskQuery {
    std::string name;  // a LUN, a WWID, or empty for the lowest LUN
    // Whatever the disk holds is about to be destroyed, so only proof will do.
    bool destroys_data = false;
    bool has_waited = false;  // for as long as the user allows
};

// One of the paths that the user gave, as far as it has come.
struct PathProgress {
    std::string id;
    Endpoint portal;
    std::optional<verbs::Guid> target;           // once discovery has an answer
    const initiator::Path* answering = nullptr;  // once it has listed its LUNs
};

struct DiskChoice {
    const initiator::Path* path = nullptr;
    scsi::LunInfo lun;
};

// The LUN that a query means. It is never another for the order in which paths answer, or for one
// that does not. `paths` are in the order in which they were given.
//
// Errc::in_use if several targets have such a LUN. Errc::timed_out if that depends on a path or
// a LUN that has yet to answer. Errc::not_found if there is none so far.
Result<DiskChoice> choose_disk(std::span<const PathProgress> paths, const DiskQuery& query);

}  // namespace twinpath::stack
