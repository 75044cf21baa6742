#pragma once

#include "tools/common/acceptor.hpp"
#include "tools/common/request_server.hpp"
#include "transport/io/address.hpp"

namespace twinpath::monitor {

// As much of HTTP as Prometheus needs: GET /metrics, and one request on each connection.
class MetricsServer : Pinned {
public:
    using Source = std::function<Result<std::string>()>;

    static Result<std::unique_ptr<MetricsServer>> create(EventLoop& loop, const Endpoint& endpoint,
                                                         Source source);

private:
    MetricsServer(EventLoop& loop, FileDescriptor listener, Source source);
    std::string answer(std::string_view request);

    Source source_;
    std::optional<Result<std::string>> latest_;
    std::chrono::steady_clock::time_point latest_at_;
    tools::RequestServer requests_;
    tools::Acceptor acceptor_;
};

}  // namespace twinpath::monitor
