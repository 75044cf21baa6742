#pragma once

#include <memory>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::tools {

// Turns signals into events of a loop. They stay blocked afterwards, through an exec too, so one
// that comes meanwhile waits for the next watcher.
class SignalWatcher : Pinned {
public:
    // Call it before there are threads that do not block those signals.
    static Result<std::unique_ptr<SignalWatcher>> create(EventLoop& loop,
                                                         const std::vector<int>& signals,
                                                         std::function<void()> on_signal);

private:
    SignalWatcher(EventLoop& loop, FileDescriptor queue, std::function<void()> on_signal);

    FileDescriptor queue_;
    ReadableWatcher watcher_;
};

}  // namespace twinpath::tools
