#pragma once

#include "hca_emu/link/shm_link.hpp"
#include "test/hca_emu/link/link_support.hpp"

namespace twinpath::test {

struct ShmFixture : LinkFixture {
    // Tests run side by side, and any address will do as a name.
    static IpAddress own_address(uint32_t number) {
        return IpAddress::from_v4(static_cast<uint32_t>(getpid()) << 8 | number);
    }

    std::unique_ptr<emu::Link> open(const IpAddress& address, emu::LinkObserver& observer) {
        auto link = must(emu::open_shm_link(*loop, {.address = address}));
        link->set_observer(&observer);
        return link;
    }

    std::unique_ptr<emu::Link> a = open(own_address(1), at_a);
    std::unique_ptr<emu::Link> b = open(own_address(2), at_b);
};

}  // namespace twinpath::test
