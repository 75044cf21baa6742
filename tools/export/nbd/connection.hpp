#pragma once

#include <sys/socket.h>

#include <array>
#include <deque>
#include <functional>
#include <memory>

#include "tools/export/exported_disk.hpp"
#include "tools/export/nbd/options.hpp"
#include "tools/export/nbd/payload_memory.hpp"
#include "tools/export/nbd/reply.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::exports::nbd {

// One client in the transmission phase. When its commands or its memory run
// out it stops reading, which holds up this client and no other.
class Connection : Pinned {
public:
    // `on_finished` runs once the socket is closed and the disk has returned every request. It may
    // destroy the connection.
    static Result<std::unique_ptr<Connection>> create(EventLoop& loop, FileDescriptor socket,
                                                      const Terms& terms,
                                                      std::shared_ptr<PayloadArena> pool,
                                                      std::function<void()> on_finished);

    ~Connection();

    // Closes the connection without calling back, and frees it when the disk is done with it.
    static void abandon(std::unique_ptr<Connection> connection);

    const Terms& terms() const { return terms_; }

    // While it pauses, it reads no further than the end of a request.
    void set_pausing(bool is_pausing);
    // Whether it has answered all that it has read, so that another process could go on.
    bool has_paused() const;
    PausedClient paused_client() const;

private:
    static constexpr size_t kMaxCommands = 128;
    static constexpr size_t kInputSize = 256 * kKiB;

    enum class State {
        open,
        draining,  // no more requests will come; the rest are answered
        closed,
    };

    enum class Client {
        present,
        half_closed,  // it sends no more, but still reads replies
        gone,
    };

    struct Command final : mpio::Request {
        void on_complete(mpio::IoStatus status) override;
        // Of a read that goes through its buffer in pieces.
        bool is_later_piece() const {
            return operation == mpio::Operation::read && offset != header.offset.get();
        }
        uint64_t bytes_after_piece() const;

        Connection* connection = nullptr;
        RequestHeader header;
        ReplyError error = ReplyError::none;
        Bytes payload;
        std::vector<mpio::Extent> extent_room;
        Reply reply;
    };

    Connection(EventLoop& loop, FileDescriptor socket, const Terms& terms, PayloadMemory memory,
               std::function<void()> on_finished);

    void advance();
    void close();
    void on_hang_up(int events);
    bool client_has_left() const;
    void note_end_of_input(Client client);
    void settle_end_of_input();
    void carry_out_backlog();

    ConstBytes unparsed() const;
    bool is_between_requests() const { return incoming_ == nullptr && unparsed().empty(); }
    size_t read_ahead_limit() const;
    void parse_input();
    Command* admit(const RequestHeader& header);
    void prepare(Command& command, const RequestHeader& header, Bytes buffer);
    void consume_payload();
    Bytes missing_payload() const;
    void start_receive();
    void on_received(int result);

    void execute(Command& command);
    Reply reply_to(const Command& command) const;
    void queue_reply(Command& command);
    void start_send();
    void on_sent(int result);
    void widen_socket_once_read(size_t sent);
    void read_next_piece(Command& command);
    void release_payload(Command& command);

    FileDescriptor socket_;
    Terms terms_;
    ExportedDisk& disk_;
    mpio::LossCursor loss_cursor_;
    std::function<void()> on_finished_;
    State state_ = State::open;
    Client client_ = Client::present;
    bool is_pausing_ = false;

    PayloadMemory memory_;
    std::array<Command, kMaxCommands> commands_;
    IntrusiveList<Command> free_commands_;
    size_t commands_in_disk_ = 0;

    std::array<std::byte, kInputSize> input_;
    size_t input_begin_ = 0;
    size_t input_end_ = 0;
    Command* incoming_ = nullptr;  // has its header, and lacks `payload_to_come_` bytes
    size_t payload_to_come_ = 0;
    bool last_was_large_write_ = false;
    std::array<iovec, 2> receive_parts_{};
    msghdr receive_message_{};

    // What came before a disconnect, and was unread when the input ended.
    std::vector<std::byte> backlog_;
    std::deque<Command> backlog_commands_;
    std::deque<RequestHeader> backlog_queries_;  // which wait for room, as they change nothing

    IntrusiveList<Command> replies_;
    bool awaits_piece_ = false;  // of the first reply
    uint64_t bytes_sent_ = 0;
    size_t first_reply_sent_ = 0;  // in bytes
    std::array<iovec, 2 * kMaxCommands> send_parts_{};
    msghdr send_message_{};

    Deferred advance_;
    Deferred flush_replies_;
    IoOperation receive_;
    IoOperation send_;
    IoOperation hang_up_poll_;
};

}  // namespace twinpath::exports::nbd
