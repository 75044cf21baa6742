#pragma once

#include "mpio/fence/cache_watch.hpp"
#include "mpio/reservations/claim.hpp"

namespace twinpath::mpio {

// What a process knows of a disk and its successor must know too: which writes a flush has to
// vouch for, and whether this host still has the right to write.
//
// It is plain data that makes sense after any instruction, so it can lie in memory that outlives
// the process. Make one without parentheses, which leaves the journal's pages untouched.
struct DiskMemory {
    // Raise it with any change to the layout or the meaning of these.
    static constexpr uint64_t kLayout = 1;

    Registrar::Record registration;
    Claim::Record claim;
    CacheWatch::Record cache;
};

class DiskMemories {
public:
    // What a predecessor left of that disk, or a new memory. It outlives the disk. Null if there
    // is no room for it, and then the disk has one of its own.
    virtual DiskMemory* memory_of(const std::string& wwid, uint32_t block_size) = 0;

protected:
    ~DiskMemories() = default;
};

}  // namespace twinpath::mpio
