#pragma once

#include <string>
#include <string_view>

#include "transport/io/log.hpp"
#include "transport/io/pinned.hpp"

// How a stack tells of what happens to its paths, disks and channels. Not for the I/O path.
namespace twinpath::events {

// Each layer has constants for its own. Scripts rely on the names.
struct Kind {
    std::string_view name;
    log::Level level;
};

// A command changed something, in whichever layer. This includes faults.
inline constexpr Kind kAdmin{"admin", log::Level::info};

// Either may be empty.
struct Subject {
    std::string path;  // its ID; at a target, the peer's address
    std::string disk;  // its WWID
};

// Writes events to the log; a derived class can also keep them. It belongs to the thread of the
// stack that it is handed to, and outlives that stack.
class Sink : Pinned {
public:
    virtual ~Sink() = default;

    void record(const Kind& kind, const Subject& subject, std::string_view message);

private:
    // The message is printable, and of bounded length.
    virtual void keep(const Kind& /*kind*/, const Subject& /*subject*/,
                      const std::string& /*message*/) {}
};

}  // namespace twinpath::events
