#pragma once

#include <poll.h>

#include <functional>

#include "transport/io/event_loop.hpp"

namespace twinpath {

// Calls back in every pass of the loop in which a descriptor is readable or hung up. The callback
// may destroy the watcher.
class ReadableWatcher {
public:
    ReadableWatcher(EventLoop& loop, int fd, std::function<void()> on_readable)
        : fd_(fd), on_readable_(std::move(on_readable)), poll_(loop, [this](int) {
              watch();
              on_readable_();
          }) {
        watch();
    }

    void stop() { poll_.cancel(); }

private:
    void watch() { poll_.start(io::Poll{fd_, POLLIN}); }

    int fd_;
    std::function<void()> on_readable_;
    IoOperation poll_;
};

}  // namespace twinpath
