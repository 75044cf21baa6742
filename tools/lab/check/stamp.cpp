#include "tools/lab/check/stamp.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "transport/io/random.hpp"

namespace twinpath::lab {
namespace {

using SectorWords = std::array<uint64_t, kSectorSize / sizeof(uint64_t)>;

SectorWords words_for(const Stamp& stamp) {
    constexpr size_t kHeaderWords = sizeof(Stamp) / sizeof(uint64_t);
    SectorWords words{stamp.run, stamp.offset, stamp.version};
    Random filler(Random(stamp.run ^ stamp.offset).next() ^ Random(stamp.version).next());
    for (size_t index = kHeaderWords; index < words.size(); ++index) {
        words[index] = filler.next();
    }
    return words;
}

}  // namespace

void stamp_sectors(Bytes data, Stamp first) {
    for (size_t done = 0; done < data.size(); done += kSectorSize) {
        const SectorWords words = words_for({first.run, first.offset + done, first.version});
        std::memcpy(&data[done], words.data(), kSectorSize);
    }
}

SectorContents inspect_sector(ConstBytes sector, uint64_t run) {
    using Kind = SectorContents::Kind;
    SectorWords words;
    std::memcpy(words.data(), sector.data(), kSectorSize);
    const Stamp stamp{words[0], words[1], words[2]};
    if (stamp.run != run) {
        return {words == SectorWords{} ? Kind::zeros : Kind::foreign};
    }
    return {words == words_for(stamp) ? Kind::stamped : Kind::damaged, stamp};
}

}  // namespace twinpath::lab
