#pragma once

#include <sys/types.h>

#include <vector>

#include "transport/io/address.hpp"

namespace twinpath::host {

// The text of these files of /proc/net, as far as they exist. Every kernel has those, while
// sock_diag is an optional module.
std::string read_socket_tables(std::initializer_list<std::string_view> names);

struct UdpSocket {
    uid_t owner = static_cast<uid_t>(-1);
    uint64_t inode = 0;
};

// Those that are bound to exactly `local`, in the text of udp or udp6.
std::vector<UdpSocket> sockets_in_udp_table(std::string_view table, const Endpoint& local);

// Of a socket with this abstract name, in the text of unix.
std::optional<uint64_t> inode_in_unix_table(std::string_view table, std::string_view name);

}  // namespace twinpath::host
