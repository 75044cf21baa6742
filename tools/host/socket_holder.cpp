#include "tools/host/socket_holder.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "tools/host/socket_table.hpp"

namespace twinpath::host {
namespace {

std::optional<SocketHolder> visible_holder(uint64_t inode) {
    const std::optional<pid_t> process = tools::process_with_socket(inode);
    if (!process) {
        return std::nullopt;
    }
    return SocketHolder{tools::liveness_of(*process), tools::describe_process(*process), process};
}

}  // namespace

SocketHolder SocketHolder::of_udp(const Endpoint& local) {
    const std::string table = read_socket_tables({"udp", "udp6"});
    for (const IpAddress& address : {local.address, IpAddress::from_v4(0), IpAddress{}}) {
        const std::vector<UdpSocket> sockets = sockets_in_udp_table(table, {address, local.port});
        if (sockets.empty()) {
            continue;
        }
        const UdpSocket& socket = sockets.front();
        if (const std::optional<SocketHolder> holder = visible_holder(socket.inode)) {
            return *holder;
        }
        // Neither of these is an earlier run of ours.
        if (address.is_unspecified()) {
            return {tools::Liveness::living,
                    "something that has it on every address, as the rdma_rxe module does outside "
                    "a network namespace of your own"};
        }
        if (socket.owner != geteuid() && geteuid() != 0) {
            return {tools::Liveness::living, fmt::format("a process of user {}", socket.owner)};
        }
        break;
    }
    return {};
}

SocketHolder SocketHolder::of_tcp_listener(const Endpoint& local) {
    // These tables have the columns of UDP's, and the listeners first.
    const std::string table = read_socket_tables({"tcp", "tcp6"});
    for (const IpAddress& address : {local.address, IpAddress::from_v4(0), IpAddress{}}) {
        if (const auto sockets = sockets_in_udp_table(table, {address, local.port});
            !sockets.empty()) {
            return visible_holder(sockets.front().inode).value_or(SocketHolder{});
        }
    }
    return {};
}

SocketHolder SocketHolder::of_abstract(std::string_view name) {
    const std::optional<uint64_t> inode = inode_in_unix_table(read_socket_tables({"unix"}), name);
    return (inode ? visible_holder(*inode) : std::nullopt).value_or(SocketHolder{});
}

}  // namespace twinpath::host
