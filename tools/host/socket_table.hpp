#pragma once

#include <sys/types.h>

#include <vector>

#include "transport/io/address.hpp"

namespace twinpath::host {

// The owners of the sockets that are bound to exactly `local`, in the text of /proc/net/udp or
// /proc/net/udp6. Every kernel has those, while sock_diag for UDP is an optional module.
std::vector<uid_t> owners_in_socket_table(std::string_view table, const Endpoint& local);

}  // namespace twinpath::host
