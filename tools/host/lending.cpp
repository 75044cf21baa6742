#include "tools/host/lending.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include "transport/io/text.hpp"

namespace twinpath::host::lending {
namespace {

constexpr timeval kWelcomePatience{.tv_sec = 10};

SocketAddress socket_name_for(const IpAddress& address) {
    return SocketAddress::of_unix_socket(std::string(1, '\0') + "twinpath-exec/" +
                                         address.to_string());
}

std::string fault_name(size_t index) {
    return "fault" + std::to_string(index);
}

}  // namespace

Result<FileDescriptor> listen_for(const IpAddress& address) {
    FileDescriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const SocketAddress name = socket_name_for(address);
    if (listener && bind(listener.get(), name.get(), name.length) == 0 &&
        listen(listener.get(), SOMAXCONN) == 0) {
        return listener;
    }
    if (errno == EADDRINUSE) {
        return Error{Errc::in_use, address.to_string() +
                                       " belongs to another 'twinpath exec'; give each an address "
                                       "of its own"};
    }
    return system_error(errno, "cannot listen on a Unix socket");
}

FileDescriptor connect_for(const IpAddress& address) {
    FileDescriptor channel(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    const SocketAddress name = socket_name_for(address);
    if (connect(channel.get(), name.get(), name.length) != 0 || !own_peer_of(channel)) {
        return {};
    }
    setsockopt(channel.get(), SOL_SOCKET, SO_RCVTIMEO, &kWelcomePatience, sizeof(kWelcomePatience));
    return channel;
}

std::optional<pid_t> own_peer_of(const FileDescriptor& socket) {
    ucred peer{};
    socklen_t size = sizeof(peer);
    if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
        peer.uid != geteuid()) {
        return std::nullopt;
    }
    return peer.pid;
}

tools::Parcel Welcome::encode() const {
    tools::Parcel parcel;
    parcel.set("refusal", refusal)
        .set_number("seed", seed)
        .set("capture", capture_file)
        .set_flag("wants_activity", wants_activity)
        .set_number("dscp", dscp);
    for (size_t index = 0; index < faults.size(); ++index) {
        parcel.set_list(fault_name(index), faults[index]);
    }
    return parcel;
}

Welcome Welcome::decode(const tools::Parcel& parcel) {
    Welcome welcome{.refusal = parcel.find("refusal"),
                    .seed = parcel.number("seed"),
                    .capture_file = parcel.find("capture"),
                    .wants_activity = parcel.flag("wants_activity"),
                    .dscp = static_cast<uint8_t>(parcel.number("dscp"))};
    while (!parcel.list(fault_name(welcome.faults.size())).empty()) {
        welcome.faults.push_back(parcel.list(fault_name(welcome.faults.size())));
    }
    return welcome;
}

tools::Parcel Order::encode() const {
    return tools::Parcel().set_number("number", number).set_list("fault", fault);
}

Order Order::decode(const tools::Parcel& parcel) {
    return {parcel.number("number"), parcel.list("fault")};
}

tools::Parcel Notice::encode() const {
    return tools::Parcel()
        .set_number("answered_order", answered_order)
        .set("status", status_json)
        .set_number("requests", activity.requests)
        .set_number("errors", activity.errors)
        .set_number("writes", activity.writes)
        .set_number("bytes", activity.bytes)
        .set_number("total_latency", activity.total_latency.count())
        .set_number("longest_latency", activity.longest_latency.count())
        .set_flag("has_failed", has_failed);
}

Notice Notice::decode(const tools::Parcel& parcel) {
    return {.answered_order = parcel.number("answered_order"),
            .status_json = parcel.find("status"),
            .activity = {.requests = parcel.number("requests"),
                         .errors = parcel.number("errors"),
                         .writes = parcel.number("writes"),
                         .bytes = parcel.number("bytes"),
                         .total_latency = Duration(parcel.number("total_latency")),
                         .longest_latency = Duration(parcel.number("longest_latency"))},
            .has_failed = parcel.flag("has_failed")};
}

}  // namespace twinpath::host::lending
