#pragma once

#include "transport/io/address.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::stack {

// The path that the key of a host's claims is made from.
struct Claimant {
    bool operator==(const Claimant&) const = default;

    // Of the file in which it is kept. Empty if that is damaged or from a later version.
    static std::optional<Claimant> parse(std::string_view text);
    std::string text() const;

    IpAddress local;
    Endpoint portal;
    srp::PortId initiator;
};

}  // namespace twinpath::stack
