#pragma once

#include <optional>

#include "transport/io/address.hpp"
#include "transport/io/file_descriptor.hpp"

// How two ends of the shm link meet. Each listens on an abstract Unix socket that is named after
// its user and its address. A sender connects and hands over a ring. After that the connection
// carries only wake-ups, and tells either side when the other has gone. No call here blocks.
namespace twinpath::emu::shm {

Result<FileDescriptor> listen_as(const IpAddress& address);
// Invalid if nobody listens there, or another user does.
FileDescriptor connect_to(const IpAddress& address);
bool is_same_user(const FileDescriptor& connection);

struct RingOffer {
    IpAddress source;
    FileDescriptor file;
};
bool send_offer(const FileDescriptor& connection, const IpAddress& source,
                const FileDescriptor& file);
// Empty if what has arrived is not an offer that this version understands.
std::optional<RingOffer> receive_offer(const FileDescriptor& connection);

void wake_peer(const FileDescriptor& connection);
// Returns false if the peer has gone.
bool take_wake_ups(const FileDescriptor& connection);

}  // namespace twinpath::emu::shm
