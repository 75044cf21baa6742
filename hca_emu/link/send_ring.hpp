#pragma once

#include <liburing.h>

#include <memory>
#include <span>

#include "transport/io/pinned.hpp"
#include "transport/io/result.hpp"

namespace twinpath::emu {

// Sends datagrams through an io_uring of its own, as one linked chain that never waits for room.
// So none overtakes another, and the buffers are free again while they are still in the cache.
class SendRing : Pinned {
public:
    static constexpr unsigned kMaxMessages = 128;

    struct Progress {
        size_t sent = 0;
        int error_number = 0;  // of the message after those, which ended the chain
    };

    static Result<std::unique_ptr<SendRing>> create();
    ~SendRing();

    Progress send(int socket, std::span<const msghdr> messages);

private:
    SendRing() = default;

    io_uring ring_{};
    bool is_open_ = false;
};

}  // namespace twinpath::emu
