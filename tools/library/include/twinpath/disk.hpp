#pragma once

#include <memory>
#include <optional>
#include <string>
#include <twinpath/event_loop.hpp>
#include <utility>
#include <vector>

#include "mpio/disk/io_types.hpp"

namespace twinpath {

using mpio::Allocation;
using mpio::Extent;
using mpio::Geometry;
using mpio::IoStatus;
using mpio::LossCursor;
using mpio::Operation;
using mpio::to_errno;

// Derive from this and keep it alive, with its buffer, until on_complete().
class Request : public mpio::RequestFields, Pinned {
public:
    // Called exactly once, never from inside submit(). No HCA touches the buffer any more, and
    // the request may be destroyed or submitted again.
    virtual void on_complete(IoStatus status) = 0;

protected:
    ~Request() = default;
};

// Values and defaults are those of the options of `twinpath attach`.
struct DiskOptions {
    std::vector<std::string> paths;  // [LOCAL_IP,]TARGET_IP[:PORT][,SETTING]...
    std::string disk;                // a LUN or a WWID; empty for the lowest LUN
    std::string provider = "emu";
    std::string policy = "service-time";
    std::string fence = "auto";
    bool read_only = false;
    Duration connect_timeout = std::chrono::seconds(5);
    std::optional<Duration> path_timeout;                                // empty for the default
    std::optional<Duration> no_path_timeout = std::chrono::seconds(60);  // empty for ever
    std::optional<std::string> state_directory;                          // empty for the user's own
    // Any option of the manual's options.md, as in {{"link", "shm"}, {"queue-depth", "32"}}.
    std::vector<std::pair<std::string, std::string>> more{};
};

// A remote disk, through all of its paths. It belongs to the loop's thread, and notices and mends
// failed paths only while the loop runs. The loop outlives it.
class Disk final : Pinned {
public:
    // Runs the loop until a path shows the disk, so it is not for a callback.
    static Result<std::unique_ptr<Disk>> open(EventLoop& loop, const DiskOptions& options);

    // Does not flush. Requests in flight complete with IoStatus::shut_down. Not for a callback.
    ~Disk();

    const std::string& wwid() const;
    Geometry geometry() const;
    void submit(Request& request);
    // For a client that arrives now. It inherits a loss that nobody has been told of.
    LossCursor new_loss_cursor() const;

    // What `twinpath status --json` prints.
    std::string status_json() const;

private:
    struct Stack;

    explicit Disk(std::unique_ptr<Stack> stack);

    std::unique_ptr<Stack> stack_;
};

}  // namespace twinpath
