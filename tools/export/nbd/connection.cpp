#include "tools/export/nbd/connection.hpp"

#include <fcntl.h>
#include <poll.h>

#include "tools/export/nbd/backlog.hpp"

namespace twinpath::exports::nbd {
namespace {

using mpio::IoStatus;
using mpio::Operation;

// A large write is likely followed by another. Reading just its header lets its payload go
// straight to its own buffer.
constexpr size_t kLargeWrite = 64 * kKiB;

// More is slower: the kernel then fills cold pages. It lowers this to net.core.wmem_max.
constexpr int kSendBufferSize = 256 * kKiB;

// In one reply. The client asks again for the rest.
constexpr size_t kMaxExtents = 64;

// Empty if the request is not valid on any disk.
std::optional<Operation> operation_of(const RequestHeader& header, const Terms& terms) {
    const CommandType type{header.type.get()};
    const int allowed_flags = kForceUnitAccess | (type == CommandType::write_zeroes ? kNoHole : 0) |
                              (type == CommandType::block_status ? kOnlyOneExtent : 0);
    if ((header.flags.get() & ~allowed_flags) != 0) {
        return std::nullopt;
    }
    const bool payload_fits = header.length.get() <= kMaxPayload;
    switch (type) {
        case CommandType::read:
            return payload_fits ? std::optional(Operation::read) : std::nullopt;
        case CommandType::write:
            return payload_fits ? std::optional(Operation::write) : std::nullopt;
        case CommandType::flush:
            return Operation::flush;
        case CommandType::trim:
            return Operation::trim;
        case CommandType::write_zeroes:
            return Operation::write_zeroes;
        case CommandType::block_status:
            return terms.has_block_status ? std::optional(Operation::block_status) : std::nullopt;
        case CommandType::disconnect:
            break;
    }
    return std::nullopt;
}

size_t payload_size(std::optional<Operation> operation, uint32_t length) {
    if (operation == Operation::block_status) {
        return kMaxExtents * sizeof(ExtentDescriptor);
    }
    return operation == Operation::read || operation == Operation::write ? length : 0;
}

ReplyError reply_error(Operation operation, IoStatus status) {
    switch (status) {
        case IoStatus::ok:
            return ReplyError::none;
        case IoStatus::invalid_request:
            // The protocol reports writing past the end as a full disk.
            return operation == Operation::write || operation == Operation::write_zeroes
                       ? ReplyError::no_space
                       : ReplyError::invalid;
        case IoStatus::read_only:
        case IoStatus::reservation_conflict:
            return ReplyError::not_permitted;
        case IoStatus::no_space:
            return ReplyError::no_space;
        case IoStatus::device_error:
        case IoStatus::no_path:
        case IoStatus::shut_down:
        case IoStatus::unsupported:
            break;
    }
    return ReplyError::io;
}

iovec to_iovec(ConstBytes bytes) {
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

}  // namespace

void Connection::Command::on_complete(IoStatus status) {
    --connection->commands_in_disk_;
    error = reply_error(operation, status);
    connection->queue_reply(*this);
}

uint64_t Connection::Command::bytes_after_piece() const {
    const bool goes_on = operation == Operation::read && error == ReplyError::none;
    return goes_on ? header.length.get() - (offset - header.offset.get()) - length : 0;
}

Result<std::unique_ptr<Connection>> Connection::create(EventLoop& loop, FileDescriptor socket,
                                                       const Terms& terms,
                                                       std::shared_ptr<PayloadArena> pool,
                                                       std::function<void()> on_finished) {
    Result<PayloadMemory> memory = PayloadMemory::create(std::move(pool));
    TWINPATH_TRY(memory);
    return std::unique_ptr<Connection>(
        new Connection(loop, std::move(socket), terms, *std::move(memory), std::move(on_finished)));
}

Connection::Connection(EventLoop& loop, FileDescriptor socket, const Terms& terms,
                       PayloadMemory memory, std::function<void()> on_finished)
    : socket_(std::move(socket)),
      terms_(terms),
      disk_(*terms.disk),
      loss_cursor_(terms.losses.value_or(disk_.new_loss_cursor())),
      on_finished_(std::move(on_finished)),
      memory_(std::move(memory)),
      advance_(loop, [this] { advance(); }),
      flush_replies_(
          loop, [this] { start_send(); }, Deferred::Order::late),
      receive_(loop, [this](int result) { on_received(result); }),
      send_(loop, [this](int result) { on_sent(result); }),
      hang_up_poll_(loop, [this](int events) { on_hang_up(events); }) {
    for (Command& command : commands_) {
        free_commands_.push_back(command);
    }
    hang_up_poll_.start(io::Poll{socket_.get(), POLLRDHUP});
    advance_.schedule();
}

// The pool outlives it.
Connection::~Connection() {
    receive_.cancel();
    send_.cancel();
    for (Command& command : commands_) {
        release_payload(command);
    }
    for (Command& command : backlog_commands_) {
        release_payload(command);
    }
}

void Connection::abandon(std::unique_ptr<Connection> connection) {
    connection->on_finished_ = nullptr;
    connection->close();
    if (connection->commands_in_disk_ > 0) {
        ExportedDisk& disk = connection->disk_;
        disk.keep_until_idle(std::move(connection));
    }
}

void Connection::set_pausing(bool is_pausing) {
    is_pausing_ = is_pausing;
    if (is_pausing) {
        receive_.interrupt();
    }
    advance_.schedule();
}

bool Connection::has_paused() const {
    return state_ == State::open && !receive_.pending() && is_between_requests() &&
           commands_in_disk_ == 0 && replies_.empty();
}

PausedClient Connection::paused_client() const {
    PausedClient client{FileDescriptor(fcntl(socket_.get(), F_DUPFD_CLOEXEC, 0)), terms_};
    client.terms.losses = loss_cursor_;
    return client;
}

// Deferred, so that a hang-up in the same pass of the loop is seen before any request is.
void Connection::advance() {
    if (state_ == State::open && client_ == Client::half_closed && client_has_left()) {
        close();
    }
    if (state_ == State::open && !receive_.pending()) {
        parse_input();
    }
    while (state_ == State::draining && !backlog_queries_.empty()) {
        Command* query = admit(backlog_queries_.front());
        if (query == nullptr) {
            break;
        }
        backlog_queries_.pop_front();
        execute(*query);
    }
    if (state_ == State::draining && commands_in_disk_ == 0 && replies_.empty()) {
        close();
    }
    if (state_ == State::closed && commands_in_disk_ == 0 && on_finished_) {
        std::exchange(on_finished_, nullptr)();
    }
}

void Connection::close() {
    if (std::exchange(state_, State::closed) != State::closed) {
        disk_.note_departure(loss_cursor_);
    }
    receive_.cancel();
    send_.cancel();
    hang_up_poll_.cancel();
    socket_.close();
    advance_.schedule();
}

void Connection::on_hang_up(int events) {
    // After a half-close io_uring would end every poll at once, so advance() asks.
    const bool is_gone = events < 0 || (events & (POLLHUP | POLLERR)) != 0;
    note_end_of_input(is_gone ? Client::gone : Client::half_closed);
}

void Connection::note_end_of_input(Client client) {
    client_ = std::max(client_, client);
    if (client_ == Client::gone) {
        shutdown(socket_.get(), SHUT_RDWR);  // so that a receive is sure to end
    }
    if (!receive_.pending()) {
        settle_end_of_input();
    }
}

// Unread requests cannot wait for room: they could then land on what the client's successor has
// written meanwhile. Those before a disconnect go to the disk now, and others go with the client.
void Connection::settle_end_of_input() {
    if (state_ == State::open) {
        carry_out_backlog();
    }
    if (client_ == Client::gone) {
        close();
    }
}

void Connection::carry_out_backlog() {
    std::vector<std::byte> backlog = peek_backlog(socket_.get(), unparsed());
    if (backlog.size() < payload_to_come_) {
        return;
    }
    const auto requests = requests_before_disconnect(Bytes(backlog).subspan(payload_to_come_));
    if (!requests) {
        return;
    }
    state_ = State::draining;
    backlog_ = std::move(backlog);
    // Closing a socket with unread data would show the client an error.
    while (recv(socket_.get(), input_.data(), input_.size(), MSG_DONTWAIT) > 0) {
    }
    if (incoming_ != nullptr) {
        const Bytes missing = missing_payload();
        copy_bytes(Bytes(backlog_).first(missing.size()), missing);
        execute(*std::exchange(incoming_, nullptr));
    }
    for (const QueuedRequest& request : *requests) {
        const CommandType type{request.header.type.get()};
        if (type == CommandType::read || type == CommandType::block_status) {
            backlog_queries_.push_back(request.header);
        } else {
            prepare(backlog_commands_.emplace_back(), request.header, request.payload);
            execute(backlog_commands_.back());
        }
    }
    advance_.schedule();
}

bool Connection::client_has_left() const {
    pollfd query{.fd = socket_.get()};
    return poll(&query, 1, 0) > 0;
}

ConstBytes Connection::unparsed() const {
    return ConstBytes(input_).subspan(input_begin_, input_end_ - input_begin_);
}

void Connection::parse_input() {
    for (;;) {
        if (incoming_ != nullptr) {
            consume_payload();
            if (payload_to_come_ > 0) {
                break;
            }
            execute(*std::exchange(incoming_, nullptr));
        }
        const std::optional<RequestHeader> header = load<RequestHeader>(unparsed());
        if (!header) {
            break;
        }
        if (header->magic.get() != kRequestMagic) {
            close();
            return;
        }
        if (CommandType{header->type.get()} == CommandType::disconnect) {
            state_ = State::draining;
            return;
        }
        incoming_ = admit(*header);
        if (incoming_ == nullptr) {
            return;  // until a reply has been sent
        }
        const bool is_write = CommandType{header->type.get()} == CommandType::write;
        payload_to_come_ = is_write ? header->length.get() : 0;
        last_was_large_write_ = is_write && incoming_->payload.size() >= kLargeWrite;
        input_begin_ += sizeof(RequestHeader);
    }
    if (!is_pausing_ || !is_between_requests()) {
        start_receive();
    }
}

size_t Connection::read_ahead_limit() const {
    if (is_pausing_ && incoming_ != nullptr) {
        return std::min(payload_to_come_ - missing_payload().size(), input_.size());
    }
    return is_pausing_ || last_was_large_write_ ? sizeof(RequestHeader) : input_.size();
}

// Null if there is no room for the request.
Connection::Command* Connection::admit(const RequestHeader& header) {
    if (free_commands_.empty()) {
        return nullptr;
    }
    const std::optional<Operation> operation = operation_of(header, terms_);
    Bytes payload;
    if (const size_t size = payload_size(operation, header.length.get()); size > 0) {
        payload = operation == Operation::write ? memory_.take_for_write(size)
                                                : memory_.take_for_read(size);
        if (payload.empty()) {
            return nullptr;
        }
    }
    Command& command = take_front(free_commands_);
    command.payload = payload;
    prepare(command, header, payload);
    return &command;
}

void Connection::prepare(Command& command, const RequestHeader& header, Bytes buffer) {
    const std::optional<Operation> operation = operation_of(header, terms_);
    command.connection = this;
    command.loss_cursor = &loss_cursor_;
    command.header = header;
    command.error = operation ? ReplyError::none : ReplyError::invalid;
    command.operation = operation.value_or(Operation::flush);
    command.offset = header.offset.get();
    command.length = header.length.get();
    command.buffer = buffer.data();
    command.force_unit_access = (header.flags.get() & kForceUnitAccess) != 0;
    command.may_deallocate = (header.flags.get() & kNoHole) == 0;
    if (operation == Operation::block_status) {
        command.extent_room.resize((header.flags.get() & kOnlyOneExtent) != 0 ? 1 : kMaxExtents);
        command.extents = command.extent_room;
    }
    if (operation == Operation::read && command.length > buffer.size()) {
        // The disk sees only pieces, and a later one would fail too late.
        if (!fits_within(command.offset, command.length, disk_.geometry().size)) {
            command.error = ReplyError::invalid;
        }
        command.length = buffer.size();
    }
}

void Connection::consume_payload() {
    const ConstBytes part = unparsed().first(std::min(payload_to_come_, unparsed().size()));
    if (const Bytes missing = missing_payload(); !missing.empty()) {
        copy_bytes(part, missing);
    }
    input_begin_ += part.size();
    payload_to_come_ -= part.size();
}

// Empty also for a refused write, whose payload is read and dropped.
Bytes Connection::missing_payload() const {
    if (incoming_ == nullptr || incoming_->payload.empty()) {
        return {};
    }
    return incoming_->payload.last(payload_to_come_);
}

void Connection::start_receive() {
    const size_t partial_header = unparsed().size();
    std::memmove(input_.data(), unparsed().data(), partial_header);
    input_begin_ = 0;
    input_end_ = partial_header;

    const size_t limit = read_ahead_limit();
    receive_parts_ = {to_iovec(missing_payload()),
                      to_iovec(Bytes(input_).first(limit).subspan(input_end_))};
    receive_message_ = {.msg_iov = receive_parts_.data(), .msg_iovlen = receive_parts_.size()};
    receive_.start(io::ReceiveMessage{socket_.get(), &receive_message_});
}

void Connection::on_received(int result) {
    if (result == 0) {
        state_ = State::draining;
    } else if (result == -ECANCELED) {
        result = 0;
    } else if (result < 0) {
        close();
        return;
    }
    const size_t into_payload = std::min<size_t>(result, missing_payload().size());
    payload_to_come_ -= into_payload;
    input_end_ += result - into_payload;
    if (client_ != Client::present) {
        settle_end_of_input();
    }
    advance_.schedule();
}

void Connection::execute(Command& command) {
    if (command.error != ReplyError::none) {
        queue_reply(command);
        return;
    }
    ++commands_in_disk_;
    disk_.submit(command);
}

Reply Connection::reply_to(const Command& command) const {
    const Be64 cookie = command.header.cookie;
    const CommandType type{command.header.type.get()};
    const bool is_structured = terms_.has_structured_replies &&
                               (type == CommandType::read || type == CommandType::block_status);
    if (command.error != ReplyError::none) {
        return is_structured ? Reply::error_chunk(cookie, command.error)
                             : Reply::simple(cookie, command.error);
    }
    if (type == CommandType::block_status) {
        return Reply::extents_chunk(cookie, command.extents, command.payload);
    }
    const ConstBytes data =
        type == CommandType::read ? command.payload.first(command.length) : Bytes{};
    if (is_structured) {
        return Reply::data_chunk(cookie, command.offset, data, command.bytes_after_piece() == 0);
    }
    return command.is_later_piece() ? Reply::more_data(data)
                                    : Reply::simple(cookie, ReplyError::none, data);
}

void Connection::queue_reply(Command& command) {
    // A simple reply that has begun has no way to tell of an error.
    if (command.is_later_piece() && command.error != ReplyError::none &&
        !terms_.has_structured_replies) {
        close();
    }
    if (state_ == State::closed || command.operation == Operation::write) {
        release_payload(command);
        advance_.schedule();
    }
    if (state_ == State::closed) {
        return;
    }
    command.reply = reply_to(command);
    if (command.is_later_piece()) {
        awaits_piece_ = false;
        replies_.push_front(command);
    } else {
        replies_.push_back(command);
    }
    flush_replies_.schedule();
}

void Connection::start_send() {
    if (state_ == State::closed || send_.pending() || replies_.empty() || awaits_piece_) {
        return;
    }
    size_t count = 0;
    size_t to_skip = first_reply_sent_;
    for (const Command& command : replies_) {
        for (const ConstBytes part : command.reply.parts()) {
            const size_t skipped = std::min(to_skip, part.size());
            to_skip -= skipped;
            if (skipped < part.size()) {
                send_parts_[count++] = to_iovec(part.subspan(skipped));
            }
        }
        if (command.bytes_after_piece() > 0 || count + 2 > send_parts_.size()) {
            break;
        }
    }
    send_message_ = {.msg_iov = send_parts_.data(), .msg_iovlen = count};
    send_.start(io::SendMessage{socket_.get(), &send_message_});
}

void Connection::on_sent(int result) {
    if (result <= 0) {
        note_end_of_input(Client::gone);
        return;
    }
    widen_socket_once_read(result);
    first_reply_sent_ += result;
    while (!replies_.empty()) {
        const size_t size = replies_.front().reply.size();
        if (first_reply_sent_ < size) {
            flush_replies_.schedule();
            break;
        }
        first_reply_sent_ -= size;
        Command& command = take_front(replies_);
        if (command.bytes_after_piece() > 0) {
            read_next_piece(command);
            break;
        }
        release_payload(command);
        free_commands_.push_front(command);
    }
    advance_.schedule();
}

// Filling a large buffer for each client that reads nothing would keep the disk from the others.
void Connection::widen_socket_once_read(size_t sent) {
    const uint64_t before = std::exchange(bytes_sent_, bytes_sent_ + sent);
    if (before < kSendBufferSize && bytes_sent_ >= kSendBufferSize) {
        setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &kSendBufferSize, sizeof(kSendBufferSize));
    }
}

void Connection::read_next_piece(Command& command) {
    const uint64_t rest = command.bytes_after_piece();
    command.offset += command.length;
    command.length = std::min<uint64_t>(rest, command.payload.size());
    awaits_piece_ = true;
    execute(command);
}

void Connection::release_payload(Command& command) {
    if (!command.payload.empty()) {
        memory_.give_back(std::exchange(command.payload, {}));
    }
}

}  // namespace twinpath::exports::nbd
