#pragma once

#include "tools/target/backing_store.hpp"
#include "tools/target/options.hpp"

// LUNs as a user writes them.
namespace twinpath::target {

Result<uint32_t> parse_block_size(std::string_view text);

struct LunSpec {
    // FILE|mem:SIZE[,size=SIZE][,block-size=512|4096][,read-only][,wwid=WWID][,number=N]
    // [,allow=IP|ID]..., over `defaults`.
    // A name that looks as if it had a setting in it must be that of a file that exists.
    static Result<LunSpec> parse(std::string_view text, const LunSpec& defaults);

    std::optional<std::string> file;  // else it is in memory
    std::optional<uint64_t> size;     // of the memory, or of a file that is to be created
    std::optional<Wwid> wwid;
    LunOptions options;
    std::optional<uint32_t> number;
};

// Gives each LUN that has no number that of its place, or if another has that, the lowest free one.
Result<void> number_luns(std::span<LunSpec> luns);

}  // namespace twinpath::target
