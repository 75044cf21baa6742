#pragma once

#include <list>

#include "tools/common/unix_socket.hpp"

// The control socket. A request is its words, each ended by a NUL, and then the end of the stream.
// A reply is a line with "ok", "error" or "usage", and then text.
namespace twinpath::host {

using Words = std::vector<std::string>;

// Where a process listens unless it is told otherwise. `role` is "target" or "attach".
Result<std::string> default_control_path(std::string_view role);
// $TWINPATH_CONTROL, or else the socket of this user's only running instance.
Result<std::string> find_control_path();

// An error of the kind Errc::invalid_argument is wrong usage.
Result<std::string> send_control_request(const std::string& path, const Words& words,
                                         Duration timeout);

class ControlServer : Pinned {
public:
    // Call it once, now or later, while the server exists.
    using Reply = std::function<void(const Result<std::string>&)>;
    using Handler = std::function<void(const Words& words, const Reply& reply)>;

    static Result<std::unique_ptr<ControlServer>> create(EventLoop& loop, const std::string& path,
                                                         Handler handler);
    ~ControlServer();

    const std::string& path() const { return listener_->path(); }

private:
    class Client;

    ControlServer(EventLoop& loop, Handler handler);
    void admit(FileDescriptor socket);
    void reply_to(uint64_t client_id, const Result<std::string>& result);
    void drop(const Client& client);

    EventLoop& loop_;
    Handler handler_;
    uint64_t clients_admitted_ = 0;
    std::list<Client> clients_;
    std::unique_ptr<tools::UnixListener> listener_;
};

// The reply to a request that has nothing to print.
Result<std::string> silent_reply(const Result<void>& result);

}  // namespace twinpath::host
