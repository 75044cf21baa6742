#pragma once

#include <functional>
#include <vector>

#include "tools/export/nbd/options.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::exports::nbd {

// Negotiates with one client. It never reads ahead, so the socket can be handed on as it is.
class Handshake : Pinned {
public:
    // The disk is null if the client chose none in time. The handler may destroy the handshake.
    using EndHandler = std::function<void(FileDescriptor socket, const Terms& terms)>;

    Handshake(EventLoop& loop, FileDescriptor socket, const Catalogue& catalogue, Duration timeout,
              EndHandler on_end);

private:
    enum class State {
        sending_greeting,
        receiving_flags,
        receiving_option,
        receiving_option_data,
        sending_answer,
    };

    void send(State state, std::vector<std::byte> bytes);
    void receive(State state, size_t size);
    void transfer_rest();
    void on_transferred(int result);
    void advance();
    void on_flags();
    void on_option();
    void on_answer_sent();
    void end(ExportedDisk* disk);

    FileDescriptor socket_;
    const Catalogue& catalogue_;
    EndHandler on_end_;
    State state_ = State::sending_greeting;
    Negotiation negotiation_;
    uint32_t option_ = 0;
    Answer answer_;
    std::vector<std::byte> message_;  // being sent or received
    size_t transferred_ = 0;
    Timer deadline_;
    IoOperation transfer_;
};

}  // namespace twinpath::exports::nbd
