#pragma once

#include <string>

#include "transport/io/address.hpp"
#include "transport/scsi/reservations.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::mpio {

// The reservation key by which a mount or a block device marks its disk as in use. It says who has
// the disk, and is the same whenever the same command runs. docs/multipath.md has the layout.
struct ClaimKey {
    // For the attach that has a path with this local address and port ID.
    static ClaimKey of(const IpAddress& address, const srp::PortId& initiator, bool is_shared);
    // Empty for a key that a user chose.
    static std::optional<ClaimKey> decode(scsi::ReservationKey key);
    scsi::ReservationKey encode() const;

    bool is_of_same_host_as(const ClaimKey& other) const;
    // "the host at 192.0.2.1"
    std::string holder() const;

    bool is_shared = false;
    bool is_ipv6 = false;
    uint16_t initiator_hash = 0;
    uint32_t address = 0;  // of an IPv6 address, the last 32 bits
};

}  // namespace twinpath::mpio
