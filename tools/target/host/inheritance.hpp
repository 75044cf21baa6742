#pragma once

#include "tools/host/reexec.hpp"
#include "tools/target/backing_store.hpp"

namespace twinpath::target {

// What a target leaves to the program that takes over in the same process. All else is in its
// files and its state directory.
struct Inheritance {
    // Empty unless this process has restarted.
    static std::optional<Inheritance> take();
    void put_into(host::Bequest& bequest) &&;

    // As in a sync whose end the predecessor did not wait for. Ask only once the images are served
    // again: a file that is opened later is not told of an error that this has seen.
    bool has_writeback_failed() const;

    uint64_t instance = 0;
    uint64_t cache_incarnation = 0;
    // Both by LUN. See memory_bequest.hpp.
    std::map<uint32_t, FileDescriptor> memory;
    // Only held open: the last close of a block device writes out its cache, and a file that
    // nobody has open may forget an error of writeback.
    std::map<uint32_t, FileDescriptor> images;
};

}  // namespace twinpath::target
