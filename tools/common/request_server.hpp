#pragma once

#include <list>

#include "transport/io/bytes.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::tools {

// Takes one request from each stream socket, sends one reply and closes it. A client that is slow
// to do either is dropped, and so is the oldest such client when there are too many.
class RequestServer : Pinned {
public:
    static constexpr size_t kMaxRequestSize = 8 * kKiB;
    static constexpr size_t kMaxClients = 64;

    // Call it once, now or later, while the server exists.
    using Reply = std::function<void(std::string)>;
    // A request of kMaxRequestSize bytes has been cut short.
    using Handler = std::function<void(std::string_view request, const Reply& reply)>;
    // A request also ends with its stream.
    using IsComplete = std::function<bool(std::string_view received)>;

    RequestServer(EventLoop& loop, Handler handler, IsComplete is_complete = nullptr);
    ~RequestServer();

    // The socket must be non-blocking.
    void admit(FileDescriptor socket);
    bool is_idle() const;

private:
    class Client;

    void reply_to(uint64_t client_id, std::string reply);
    void drop(const Client& client);

    EventLoop& loop_;
    Handler handler_;
    IsComplete is_complete_;
    uint64_t clients_admitted_ = 0;
    std::list<Client> clients_;
};

}  // namespace twinpath::tools
