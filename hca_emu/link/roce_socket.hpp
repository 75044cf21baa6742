#pragma once

#include "hca_emu/link/roce_link.hpp"
#include "transport/io/address.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/verbs/types.hpp"

namespace twinpath::emu {

// The largest MTU with room for any headers.
constexpr size_t kLongestRocePacket = to_underlying(verbs::Mtu::b4096) + 64;

// The most packets in one send. The kernel gives packet k the IPv4 ID k, so Twinpath's IDs are
// all below this.
constexpr uint16_t kMaxSegments = 64;

// A non-blocking UDP socket on port 4791 whose IP headers are predictable, as the ICRC needs.
// That holds only while it is unconnected.
class RoceSocket {
public:
    // The kernel grants buffers of at most net.core.rmem_max and wmem_max.
    static Result<RoceSocket> open(const IpAddress& address, size_t buffer_size,
                                   LateAddress late = LateAddress::refused);

    int fd() const { return socket_.get(); }
    const IpAddress& address() const { return address_; }

    // From now on what it sends has this DSCP and takes part in ECN, and what it receives comes
    // with its traffic class.
    Result<void> use_traffic_class(uint8_t dscp);
    uint8_t dscp() const { return dscp_; }
    uint8_t traffic_class() const;

    Result<verbs::Mtu> route_mtu(const IpAddress& peer) const;
    // Includes the kernel's overhead for each packet.
    size_t receive_buffer_size() const;
    uint64_t receive_drops() const;

private:
    RoceSocket(FileDescriptor socket, const IpAddress& address)
        : socket_(std::move(socket)), address_(address) {}

    Result<int> interface_mtu() const;
    Result<int> path_mtu(const IpAddress& peer) const;

    FileDescriptor socket_;
    IpAddress address_;
    uint8_t dscp_ = 0;
};

}  // namespace twinpath::emu
