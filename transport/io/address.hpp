#pragma once

#include <sys/socket.h>

#include <compare>
#include <string>
#include <string_view>

#include "transport/io/bytes.hpp"
#include "transport/io/result.hpp"

namespace twinpath {

// An IPv4 or IPv6 address, held as its RoCEv2 GID: IPv4 is ::ffff:a.b.c.d.
struct IpAddress {
    static Result<IpAddress> parse(std::string_view text);
    static IpAddress from_v4(uint32_t host_order);

    bool is_v4() const;
    uint32_t v4() const;  // in host order
    bool is_unspecified() const;
    std::string to_string() const;

    auto operator<=>(const IpAddress&) const = default;

    std::array<uint8_t, 16> gid{};
};

struct SocketAddress {
    // With its NUL, if it is a file's.
    static constexpr size_t kLongestUnixName = 108;

    // A name that starts with a NUL is abstract: it has no file, and goes with its socket.
    static SocketAddress of_unix_socket(std::string_view name);

    sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }

    sockaddr_storage storage{};
    socklen_t length = sizeof(sockaddr_storage);
};

struct Endpoint {
    // Takes IP, IPV4:PORT or [IPV6]:PORT.
    static Result<Endpoint> parse(std::string_view text, uint16_t default_port);
    // `address` is a sockaddr_in or a sockaddr_in6.
    static Endpoint from_socket_address(const sockaddr* address);

    SocketAddress to_socket_address() const;
    std::string to_string() const;

    auto operator<=>(const Endpoint&) const = default;

    IpAddress address;
    uint16_t port = 0;
};

}  // namespace twinpath
