#pragma once

#include <memory>

#include "transport/io/bytes.hpp"
#include "transport/io/pinned.hpp"
#include "transport/io/result.hpp"
#include "transport/io/time.hpp"

namespace twinpath::lab {

struct Transfer {
    enum class Kind { read, write, trim, flush };

    Kind kind = Kind::read;
    uint64_t offset = 0;
    Bytes data;                // page-aligned; a trim uses only its size
    std::optional<int> error;  // an errno or 0, once it has completed
};

// A disk that the checker drives, through any stack.
class Medium : Pinned {
public:
    static constexpr uint32_t kMaxDepth = 256;

    struct Traits {
        uint64_t size = 0;
        uint64_t block_size = 512;
        uint64_t largest_transfer = UINT32_MAX;
        bool can_trim = true;
        bool can_flush = true;
    };

    virtual ~Medium() = default;

    virtual Traits traits() const = 0;

    // An error from these two means that the disk is gone for good.
    virtual Result<void> submit(Transfer& transfer) = 0;
    // Returns when a transfer has completed, or perhaps sooner.
    virtual Result<void> wait(Duration limit) = 0;
};

Result<std::unique_ptr<Medium>> open_nbd(const std::string& uri);
// With direct I/O, and only if it is not mounted or otherwise held.
Result<std::unique_ptr<Medium>> open_block_device(const std::string& path);

}  // namespace twinpath::lab
