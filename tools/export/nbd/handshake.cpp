#include "tools/export/nbd/handshake.hpp"

#include <sys/socket.h>

#include "tools/export/nbd/protocol.hpp"

namespace twinpath::exports::nbd {
namespace {

// The protocol's longest string has 4 KiB.
constexpr uint32_t kMaxOptionLength = 64 * kKiB;

}  // namespace

Handshake::Handshake(EventLoop& loop, FileDescriptor socket, const Catalogue& catalogue,
                     Duration timeout, EndHandler on_end)
    : socket_(std::move(socket)),
      catalogue_(catalogue),
      on_end_(std::move(on_end)),
      deadline_(loop, [this] { end(nullptr); }),
      transfer_(loop, [this](int result) { on_transferred(result); }) {
    deadline_.arm_after(timeout);
    std::vector<std::byte> greeting(sizeof(Greeting));
    store(greeting, 0, Greeting{});
    send(State::sending_greeting, std::move(greeting));
}

void Handshake::send(State state, std::vector<std::byte> bytes) {
    state_ = state;
    message_ = std::move(bytes);
    transferred_ = 0;
    transfer_rest();
}

void Handshake::receive(State state, size_t size) {
    state_ = state;
    message_.resize(size);
    transferred_ = 0;
    transfer_rest();
}

void Handshake::transfer_rest() {
    const Bytes rest = Bytes(message_).subspan(transferred_);
    if (rest.empty()) {
        advance();
        return;
    }
    if (state_ == State::sending_greeting || state_ == State::sending_answer) {
        transfer_.start(io::Send{socket_.get(), rest});
    } else {
        transfer_.start(io::Receive{socket_.get(), rest});
    }
}

void Handshake::on_transferred(int result) {
    if (result <= 0) {
        end(nullptr);
        return;
    }
    transferred_ += result;
    transfer_rest();
}

void Handshake::advance() {
    switch (state_) {
        case State::sending_greeting:
            receive(State::receiving_flags, sizeof(Be32));
            break;
        case State::receiving_flags:
            on_flags();
            break;
        case State::receiving_option:
            on_option();
            break;
        case State::receiving_option_data:
            answer_ = answer_option(catalogue_, negotiation_, option_, message_);
            send(State::sending_answer, std::move(answer_.bytes));
            break;
        case State::sending_answer:
            on_answer_sent();
            break;
    }
}

void Handshake::on_flags() {
    negotiation_.client_flags = load<Be32>(message_)->get();
    if ((negotiation_.client_flags & ~uint32_t{kFixedNewstyle | kNoZeroes}) != 0) {
        end(nullptr);
        return;
    }
    receive(State::receiving_option, sizeof(OptionHeader));
}

void Handshake::on_option() {
    const OptionHeader header = *load<OptionHeader>(message_);
    if (header.magic.get() != kOptionMagic || header.length.get() > kMaxOptionLength) {
        end(nullptr);
        return;
    }
    option_ = header.option.get();
    receive(State::receiving_option_data, header.length.get());
}

void Handshake::on_answer_sent() {
    switch (answer_.then) {
        case Answer::Then::negotiate:
            receive(State::receiving_option, sizeof(OptionHeader));
            break;
        case Answer::Then::transmit:
            end(answer_.disk);
            break;
        case Answer::Then::hang_up:
            end(nullptr);
            break;
    }
}

void Handshake::end(ExportedDisk* disk) {
    deadline_.cancel();
    transfer_.cancel();
    const EndHandler handler = std::move(on_end_);
    handler(std::move(socket_), {disk, negotiation_.has_structured_replies,
                                 disk != nullptr && disk == negotiation_.mapped_disk});
}

}  // namespace twinpath::exports::nbd
