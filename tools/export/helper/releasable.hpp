#pragma once

#include <functional>
#include <string>

#include "transport/io/pinned.hpp"
#include "transport/io/result.hpp"

namespace twinpath::exports {

// The kernel's side of an export, as a gentle stop takes it away. All of it may block on the disk.
class Releasable : Pinned {
public:
    using Interrupted = std::function<bool()>;

    virtual ~Releasable() = default;

    // Refuses what is in use, or else shuts new users out of a mount and writes out all cached
    // data. Returns the kernel's complaint about that data, if any. Whatever the result, resume()
    // or release() comes next.
    virtual Result<std::string> write_out(const Interrupted& interrupted) = 0;
    // Needs no answer from the disk.
    virtual Result<void> resume() = 0;
    // Unmounts and lets go of a device, or leaves both in service.
    virtual Result<void> release() = 0;
};

}  // namespace twinpath::exports
