#pragma once

#include <deque>

#include "tools/host/control.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::lab {

// Sends requests to a target's control socket, in order, and never holds up the loop: the target
// may be frozen, and this process has a disk to serve.
class TargetClient : Pinned {
public:
    using Done = std::function<void(const Result<std::string>&)>;

    TargetClient(EventLoop& loop, std::string control_path);

    // While nobody listens it keeps trying for a few seconds, as the target may be restarting.
    void send(const host::Words& request, Done done);

private:
    struct Request {
        std::string bytes;
        Done done;
    };

    void start_next();
    void connect();
    void receive();
    void finish(const Result<std::string>& result);

    EventLoop& loop_;
    std::string control_path_;
    std::deque<Request> requests_;  // the first is under way
    Error obstacle_;
    std::string reply_;
    FileDescriptor socket_;
    std::optional<ReadableWatcher> watcher_;
    Timer attempt_;
    Timer deadline_;
};

}  // namespace twinpath::lab
