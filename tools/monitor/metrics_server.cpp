#include "tools/monitor/metrics_server.hpp"

#include <fmt/core.h>

namespace twinpath::monitor {
namespace {

// However often clients ask, the process that serves I/O is asked no more often than this.
constexpr Duration kMetricsLifetime = 100ms;

bool has_whole_header(std::string_view received) {
    return received.find("\r\n\r\n") != received.npos || received.find("\n\n") != received.npos;
}

std::string http_response(std::string_view status, const std::string& body) {
    return fmt::format(
        "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
        "Content-Length: {}\r\nAllow: GET\r\nConnection: close\r\n\r\n{}",
        status, body.size(), body);
}

}  // namespace

Result<std::unique_ptr<MetricsServer>> MetricsServer::create(EventLoop& loop,
                                                             const Endpoint& endpoint,
                                                             Source source) {
    const SocketAddress address = endpoint.to_socket_address();
    FileDescriptor listener(
        socket(address.get()->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const int on = 1;
    if (!listener || setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
        bind(listener.get(), address.get(), address.length) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0) {
        const int cause = errno;
        return system_error(cause, "cannot listen on " + endpoint.to_string(),
                            "choose an address of this host and a free port");
    }
    return std::unique_ptr<MetricsServer>(
        new MetricsServer(loop, std::move(listener), std::move(source)));
}

MetricsServer::MetricsServer(EventLoop& loop, FileDescriptor listener, Source source)
    : source_(std::move(source)),
      requests_(
          loop, [this](std::string_view request, const auto& reply) { reply(answer(request)); },
          has_whole_header),
      acceptor_(loop, std::move(listener),
                std::bind_front(&tools::RequestServer::admit, &requests_)) {}

std::string MetricsServer::answer(std::string_view request) {
    if (!has_whole_header(request)) {
        return http_response("400 Bad Request", "send an HTTP request of at most 8 KiB\n");
    }
    if (!request.starts_with("GET ")) {
        return http_response("405 Method Not Allowed", "use GET\n");
    }
    if (!request.starts_with("GET /metrics ") && !request.starts_with("GET /metrics?")) {
        return http_response("404 Not Found", "the metrics are at /metrics\n");
    }
    if (!latest_ || std::chrono::steady_clock::now() - latest_at_ > kMetricsLifetime) {
        latest_ = source_();
        latest_at_ = std::chrono::steady_clock::now();
    }
    const Result<std::string>& metrics = *latest_;
    return metrics ? http_response("200 OK", *metrics)
                   : http_response("503 Service Unavailable", metrics.error().message + "\n");
}

}  // namespace twinpath::monitor
