#pragma once

#include "tools/common/request_server.hpp"
#include "tools/common/unix_socket.hpp"
#include "tools/host/control_protocol.hpp"

// The two ends of a control socket.
namespace twinpath::host {

struct Bequest;

// Where a process listens unless it is told otherwise. `role` is "target" or "attach".
Result<std::string> default_control_path(std::string_view role);
// $TWINPATH_CONTROL, or else the socket of this user's only running instance. With a `role`, only
// such instances count, and for "target" $TWINPATH_TARGET_CONTROL comes first.
Result<std::string> find_control_path(const std::string& role = {});

// A way to the control socket of that process, whatever its name, if this user may look into it.
std::optional<std::string> control_path_of(pid_t process);

// An error of the kind Errc::invalid_argument is wrong usage.
Result<std::string> send_control_request(const std::string& path, const Words& words,
                                         Duration timeout);

class ControlServer : Pinned {
public:
    // Call it once, now or later, while the server exists.
    using Reply = std::function<void(Result<std::string>)>;
    using Handler = std::function<void(const Words& words, const Reply& reply)>;

    // After a restart it goes on with the predecessor's socket, wherever that is.
    static Result<std::unique_ptr<ControlServer>> create(EventLoop& loop, const std::string& path,
                                                         Handler handler);

    const std::string& path() const { return listener_->path(); }

    // New clients then wait for the successor. Those that are in already can still be answered.
    void bequeath_listener(Bequest& bequest);
    bool is_idle() const { return requests_.is_idle(); }

private:
    ControlServer(EventLoop& loop, Handler handler);
    void handle(std::string_view request, const tools::RequestServer::Reply& reply);

    Handler handler_;
    tools::RequestServer requests_;
    std::unique_ptr<tools::UnixListener> listener_;
    FileDescriptor signpost_;  // for control_path_of()
};

// The reply to a request that has nothing to print.
Result<std::string> silent_reply(const Result<void>& result);

}  // namespace twinpath::host
