#include "tools/common/request_server.hpp"

#include <sys/socket.h>

#include <algorithm>

namespace twinpath::tools {
namespace {

constexpr Duration kClientPatience = 5s;

}  // namespace

class RequestServer::Client : Pinned {
public:
    Client(RequestServer& server, uint64_t id, FileDescriptor socket)
        : server_(server),
          id_(id),
          socket_(std::move(socket)),
          deadline_(server.loop_, [this] { server_.drop(*this); }),
          receive_(server.loop_, [this](int result) { on_received(result); }),
          send_(server.loop_, [this](int result) { on_sent(result); }) {
        deadline_.arm_after(kClientPatience);
        receive();
    }

    uint64_t id() const { return id_; }
    bool keeps_us_waiting() const { return deadline_.armed(); }

    void reply(std::string text) {
        reply_ = std::move(text);
        deadline_.arm_after(kClientPatience);
        // At once, so that the answer to a detach leaves before the process ends.
        const ssize_t sent = ::send(socket_.get(), reply_.data(), reply_.size(), MSG_NOSIGNAL);
        on_sent(static_cast<int>(std::max<ssize_t>(sent, 0)));
    }

private:
    void receive() {
        const Bytes room = std::as_writable_bytes(std::span(request_));
        receive_.start(io::Receive{socket_.get(), room.subspan(received_)});
    }

    void on_received(int result) {
        if (result < 0 || (result == 0 && received_ == 0)) {
            return server_.drop(*this);
        }
        received_ += result;
        // A copy, as replying may destroy this client.
        const std::string request(request_.data(), received_);
        const bool is_complete = result == 0 || received_ == request_.size() ||
                                 (server_.is_complete_ && server_.is_complete_(request));
        if (!is_complete) {
            return receive();
        }
        deadline_.cancel();
        server_.handler_(request, std::bind_front(&RequestServer::reply_to, &server_, id_));
    }

    void on_sent(int result) {
        sent_ += std::max(result, 0);
        if (result < 0 || sent_ == reply_.size()) {
            return server_.drop(*this);
        }
        send_.start(io::Send{socket_.get(), std::as_bytes(std::span(reply_)).subspan(sent_)});
    }

    RequestServer& server_;
    uint64_t id_;
    FileDescriptor socket_;
    std::array<char, kMaxRequestSize> request_{};
    size_t received_ = 0;
    std::string reply_;
    size_t sent_ = 0;
    Timer deadline_;
    IoOperation receive_;
    IoOperation send_;
};

RequestServer::RequestServer(EventLoop& loop, Handler handler, IsComplete is_complete)
    : loop_(loop), handler_(std::move(handler)), is_complete_(std::move(is_complete)) {}

RequestServer::~RequestServer() = default;

void RequestServer::admit(FileDescriptor socket) {
    if (clients_.size() == kMaxClients) {
        const auto slow = std::ranges::find_if(clients_, &Client::keeps_us_waiting);
        clients_.erase(slow == clients_.end() ? clients_.begin() : slow);
    }
    clients_.emplace_back(*this, ++clients_admitted_, std::move(socket));
}

bool RequestServer::is_idle() const {
    return clients_.empty();
}

void RequestServer::reply_to(uint64_t client_id, std::string reply) {
    const auto client = std::ranges::find(clients_, client_id, &Client::id);
    if (client != clients_.end()) {
        client->reply(std::move(reply));
    }
}

void RequestServer::drop(const Client& client) {
    clients_.remove_if([&](const Client& other) { return &other == &client; });
}

}  // namespace twinpath::tools
