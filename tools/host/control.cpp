#include "tools/host/control.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <filesystem>

#include "tools/host/directories.hpp"
#include "transport/io/text.hpp"

namespace twinpath::host {
namespace {

constexpr size_t kMaxRequestSize = 8 * kKiB;
constexpr size_t kMaxReplySize = 64 * kMiB;
constexpr size_t kMaxClients = 64;
constexpr Duration kClientPatience = 5s;

constexpr std::string_view kOk = "ok\n";
constexpr std::string_view kFailed = "error\n";
constexpr std::string_view kWrongUsage = "usage\n";

std::optional<Words> decode_request(std::string_view request) {
    if (!request.ends_with('\0')) {
        return std::nullopt;
    }
    Words words;
    while (!request.empty()) {
        words.emplace_back(request.substr(0, request.find('\0')));
        request.remove_prefix(words.back().size() + 1);
    }
    return words;
}

std::string encode_reply(const Result<std::string>& result) {
    if (result) {
        return std::string(kOk) + *result;
    }
    const bool is_usage = result.error().code == Errc::invalid_argument;
    return std::string(is_usage ? kWrongUsage : kFailed) + result.error().message;
}

Result<std::string> decode_reply(const std::string& reply, const std::string& path) {
    const std::string text = reply.substr(reply.find('\n') + 1);
    if (reply.starts_with(kOk)) {
        return text;
    }
    if (reply.starts_with(kFailed) || reply.starts_with(kWrongUsage)) {
        return Error{reply.starts_with(kFailed) ? Errc::rejected : Errc::invalid_argument, text};
    }
    return Error{Errc::malformed,
                 quoted_text(path) + " gave no proper answer; check that it is a control socket"};
}

}  // namespace

class ControlServer::Client : Pinned {
public:
    Client(ControlServer& server, uint64_t id, FileDescriptor socket)
        : server_(server),
          id_(id),
          socket_(std::move(socket)),
          deadline_(server.loop_, [this] { server_.drop(*this); }),
          receive_(server.loop_, [this](int result, uint32_t) { on_received(result); }),
          send_(server.loop_, [this](int result, uint32_t) { on_sent(result); }) {
        deadline_.arm_after(kClientPatience);
        receive();
    }

    uint64_t id() const { return id_; }

    void reply(const Result<std::string>& result) {
        reply_ = encode_reply(result);
        deadline_.arm_after(kClientPatience);
        // At once, so that the answer to a detach leaves before the process ends.
        const ssize_t sent = ::send(socket_.get(), reply_.data(), reply_.size(), MSG_NOSIGNAL);
        on_sent(static_cast<int>(std::max<ssize_t>(sent, 0)));
    }

private:
    void receive() {
        receive_.start([this](io_uring_sqe* sqe) {
            io_uring_prep_recv(sqe, socket_.get(), &request_[received_],
                               request_.size() - received_, 0);
        });
    }

    void on_received(int result) {
        received_ += std::max(result, 0);
        if (received_ == request_.size()) {
            return reply(Error{Errc::invalid_argument, "the request is too long; shorten it"});
        }
        if (result > 0) {
            return receive();
        }
        const std::optional<Words> words = decode_request({request_.data(), received_});
        if (result < 0 || !words) {
            return server_.drop(*this);
        }
        deadline_.cancel();
        server_.handler_(*words, std::bind_front(&ControlServer::reply_to, &server_, id_));
    }

    void on_sent(int result) {
        sent_ += std::max(result, 0);
        if (result < 0 || sent_ == reply_.size()) {
            return server_.drop(*this);
        }
        send_.start([this](io_uring_sqe* sqe) {
            io_uring_prep_send(sqe, socket_.get(), &reply_[sent_], reply_.size() - sent_,
                               MSG_NOSIGNAL);
        });
    }

    ControlServer& server_;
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

Result<std::unique_ptr<ControlServer>> ControlServer::create(EventLoop& loop,
                                                             const std::string& path,
                                                             Handler handler) {
    std::unique_ptr<ControlServer> server(new ControlServer(loop, std::move(handler)));
    TWINPATH_ASSIGN(server->listener_,
                    tools::UnixListener::create(
                        loop, path, std::bind_front(&ControlServer::admit, server.get())));
    return server;
}

ControlServer::ControlServer(EventLoop& loop, Handler handler)
    : loop_(loop), handler_(std::move(handler)) {}

ControlServer::~ControlServer() = default;

void ControlServer::admit(FileDescriptor socket) {
    if (clients_.size() == kMaxClients) {
        clients_.pop_front();
    }
    clients_.emplace_back(*this, ++clients_admitted_, std::move(socket));
}

void ControlServer::reply_to(uint64_t client_id, const Result<std::string>& result) {
    const auto client = std::ranges::find(clients_, client_id, &Client::id);
    if (client != clients_.end()) {
        client->reply(result);
    }
}

void ControlServer::drop(const Client& client) {
    clients_.remove_if([&](const Client& other) { return &other == &client; });
}

Result<std::string> silent_reply(const Result<void>& result) {
    TWINPATH_TRY(result);
    return std::string();
}

Result<std::string> default_control_path(std::string_view role) {
    const Result<std::string> directory = runtime_directory();
    TWINPATH_TRY(directory);
    return fmt::format("{}/{}-{}.control", *directory, role, getpid());
}

Result<std::string> find_control_path() {
    if (const char* named = std::getenv("TWINPATH_CONTROL"); named != nullptr && *named != '\0') {
        return named;
    }
    const Result<std::string> directory = runtime_directory();
    TWINPATH_TRY(directory);
    std::vector<std::string> running;
    std::error_code ignored;
    for (const auto& file : std::filesystem::directory_iterator(*directory, ignored)) {
        if (file.path().extension() == ".control" && tools::connect_unix(file.path())) {
            running.push_back(file.path());
        }
    }
    if (running.size() == 1) {
        return running.front();
    }
    if (running.empty()) {
        return Error{Errc::not_found,
                     "no Twinpath of this user is running; start one, or name it with --control"};
    }
    std::ranges::sort(running);
    std::string message = "several instances are running; choose with --control from";
    for (const std::string& path : running) {
        message += " " + printable(path);
    }
    return Error{Errc::in_use, message};
}

Result<std::string> send_control_request(const std::string& path, const Words& words,
                                         Duration timeout) {
    std::string request;
    for (const std::string& word : words) {
        request += word + '\0';
    }
    if (request.size() >= kMaxRequestSize) {
        return Error{Errc::invalid_argument, "the request is too long; shorten it"};
    }
    const Result<FileDescriptor> socket = tools::connect_unix(path);
    TWINPATH_TRY(socket);
    const timeval limit{.tv_sec = timeout / 1s};
    setsockopt(socket->get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
    send(socket->get(), request.data(), request.size(), MSG_NOSIGNAL);
    shutdown(socket->get(), SHUT_WR);

    std::string reply;
    std::array<char, 16 * kKiB> chunk{};
    ssize_t received = 0;
    while (reply.size() < kMaxReplySize &&
           (received = recv(socket->get(), chunk.data(), chunk.size(), 0)) > 0) {
        reply.append(chunk.data(), received);
    }
    if (received < 0 && errno == EAGAIN) {
        return Error{Errc::timed_out,
                     fmt::format("{} has not answered in {}; check that its process is not stopped",
                                 quoted_text(path), format_duration(timeout))};
    }
    return decode_reply(reply, path);
}

}  // namespace twinpath::host
