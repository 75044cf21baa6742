#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <variant>

#include "transport/io/bytes.hpp"

// What an IoOperation can be asked to do. Each ends with the result of the system call that it is
// named after, or with a negated errno. None raises SIGPIPE.
namespace twinpath::io {

// Ends with the events that have occurred.
struct Poll {
    int fd;
    int events;
};

struct Receive {
    int socket;
    Bytes buffer;
};

struct Send {
    int socket;
    ConstBytes data;
};

struct ReceiveMessage {
    int socket;
    msghdr* message;
};

struct SendMessage {
    int socket;
    const msghdr* message;
};

// Whether a file was opened with O_DIRECT.
enum class Caching { cached, direct };

struct Read {
    int file;
    Bytes buffer;
    uint64_t offset;
    Caching caching;
    // Even starting the read may wait, as for a full queue, so the loop's thread must not try.
    bool may_block = false;
};

struct Write {
    int file;
    ConstBytes data;
    uint64_t offset;
    Caching caching;
    bool is_durable = false;
};

struct Fallocate {
    int file;
    int mode;
    uint64_t offset;
    uint64_t length;
};

struct Fdatasync {
    int file;
};

// The rest exist only in io_uring. Elsewhere they end with -EOPNOTSUPP.

struct DriverCommand {
    int device;
    uint32_t code;
    std::array<std::byte, 16> arguments;
};

// Has a result for each message, in a buffer of the registered group, until the group is empty.
struct ReceiveMessages {
    int socket;
    msghdr* layout;
    uint16_t buffer_group;
};

using Request = std::variant<Poll, Receive, Send, ReceiveMessage, SendMessage, Read, Write,
                             Fallocate, Fdatasync, DriverCommand, ReceiveMessages>;

// Of a system call that has just returned.
inline int result_of(ssize_t returned) {
    return returned < 0 ? -errno : static_cast<int>(returned);
}

// Makes one visitor of a lambda for each kind of request.
template <typename... Cases>
struct ForEachKind : Cases... {
    using Cases::operator()...;
};
template <typename... Cases>
ForEachKind(Cases...) -> ForEachKind<Cases...>;

}  // namespace twinpath::io
