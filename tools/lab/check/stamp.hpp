#pragma once

#include "transport/io/bytes.hpp"

// Every sector that the checker writes says which run wrote it, where to, and in which version.
// The rest of it follows from those three, so damage anywhere shows.
namespace twinpath::lab {

constexpr size_t kSectorSize = 512;

struct Stamp {
    uint64_t run = 0;
    uint64_t offset = 0;
    uint64_t version = 0;
};

// `first` is the stamp of the first sector.
void stamp_sectors(Bytes data, Stamp first);

struct SectorContents {
    enum class Kind {
        stamped,
        damaged,  // it starts like a sector of this run, but is not one
        zeros,
        foreign,
    };

    Kind kind = Kind::foreign;
    Stamp stamp;
};

SectorContents inspect_sector(ConstBytes sector, uint64_t run);

}  // namespace twinpath::lab
