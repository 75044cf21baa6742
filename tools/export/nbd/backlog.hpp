#pragma once

#include <vector>

#include "tools/export/nbd/protocol.hpp"

// What is still to be read from a client that will send no more.
namespace twinpath::exports::nbd {

struct QueuedRequest {
    RequestHeader header;
    Bytes payload;
};

// `received`, and then all that is in the socket, where it stays.
std::vector<std::byte> peek_backlog(int socket, ConstBytes received);

// Empty unless whole requests lead up to a disconnect.
std::optional<std::vector<QueuedRequest>> requests_before_disconnect(Bytes backlog);

}  // namespace twinpath::exports::nbd
