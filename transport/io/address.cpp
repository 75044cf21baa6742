#include "transport/io/address.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <cassert>

#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath {
namespace {

constexpr std::array<uint8_t, 12> kV4Prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

Result<uint16_t> parse_port(std::string_view text) {
    const uint16_t port = parse_digits<uint16_t>(text).value_or(0);
    if (port == 0) {
        return Error{Errc::invalid_argument,
                     quoted_text(text) + " is not a port; give a number from 1 to 65535"};
    }
    return port;
}

}  // namespace

Result<IpAddress> IpAddress::parse(std::string_view text) {
    const std::string terminated(text);
    in_addr v4_address{};
    if (inet_pton(AF_INET, terminated.c_str(), &v4_address) == 1) {
        return from_v4(ntohl(v4_address.s_addr));
    }
    IpAddress address;
    if (inet_pton(AF_INET6, terminated.c_str(), address.gid.data()) == 1) {
        return address;
    }
    return Error{Errc::invalid_argument,
                 quoted_text(text) + " is not an IP address; write one like 127.0.0.11 or fd00::1"};
}

IpAddress IpAddress::from_v4(uint32_t host_order) {
    IpAddress address;
    std::copy(kV4Prefix.begin(), kV4Prefix.end(), address.gid.begin());
    store(std::as_writable_bytes(std::span(address.gid)), kV4Prefix.size(), Be32(host_order));
    return address;
}

bool IpAddress::is_v4() const {
    return std::equal(kV4Prefix.begin(), kV4Prefix.end(), gid.begin());
}

uint32_t IpAddress::v4() const {
    return load<Be32>(bytes_of(gid), kV4Prefix.size())->get();
}

bool IpAddress::is_unspecified() const {
    return *this == IpAddress{} || *this == from_v4(0);
}

std::string IpAddress::to_string() const {
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (is_v4()) {
        return inet_ntop(AF_INET, &gid[kV4Prefix.size()], text.data(), text.size());
    }
    return inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

SocketAddress SocketAddress::of_unix_socket(std::string_view name) {
    sockaddr_un address{.sun_family = AF_UNIX};
    static_assert(sizeof(address.sun_path) == kLongestUnixName);
    assert(name.size() < kLongestUnixName);
    name.copy(address.sun_path, name.size());
    SocketAddress result{.length =
                             static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size())};
    std::memcpy(&result.storage, &address, sizeof(address));
    return result;
}

Result<Endpoint> Endpoint::parse(std::string_view text, uint16_t default_port) {
    std::string_view host = text;
    Result<uint16_t> port = default_port;
    const size_t last_colon = text.rfind(':');
    if (last_colon != std::string_view::npos) {
        const bool is_only_colon = text.find(':') == last_colon;
        if (is_only_colon || text[last_colon - 1] == ']') {
            host = text.substr(0, last_colon);
            port = parse_port(text.substr(last_colon + 1));
        }
    }
    if (host.starts_with('[') && host.ends_with(']')) {
        host = host.substr(1, host.size() - 2);
    }
    const Result<IpAddress> address = IpAddress::parse(host);
    TWINPATH_TRY(address);
    TWINPATH_TRY(port);
    return Endpoint{*address, *port};
}

Endpoint Endpoint::from_socket_address(const sockaddr* address) {
    if (address->sa_family == AF_INET) {
        sockaddr_in v4{};
        std::memcpy(&v4, address, sizeof(v4));
        return {IpAddress::from_v4(ntohl(v4.sin_addr.s_addr)), ntohs(v4.sin_port)};
    }
    sockaddr_in6 v6{};
    std::memcpy(&v6, address, sizeof(v6));
    Endpoint endpoint{.port = ntohs(v6.sin6_port)};
    std::memcpy(endpoint.address.gid.data(), &v6.sin6_addr, sizeof(v6.sin6_addr));
    return endpoint;
}

SocketAddress Endpoint::to_socket_address() const {
    SocketAddress result;
    if (address.is_v4()) {
        const sockaddr_in v4{
            .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address.v4())}};
        std::memcpy(&result.storage, &v4, sizeof(v4));
        result.length = sizeof(v4);
        return result;
    }
    sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
    std::memcpy(&v6.sin6_addr, address.gid.data(), address.gid.size());
    std::memcpy(&result.storage, &v6, sizeof(v6));
    result.length = sizeof(v6);
    return result;
}

std::string Endpoint::to_string() const {
    const std::string host = address.to_string();
    return (address.is_v4() ? host : "[" + host + "]") + ":" + std::to_string(port);
}

}  // namespace twinpath
