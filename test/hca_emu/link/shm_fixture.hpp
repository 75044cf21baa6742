#pragma once

#include "hca_emu/link/shm_link.hpp"
#include "test/hca_emu/link/link_support.hpp"
#include "transport/io/event_loop.hpp"

namespace twinpath::test {

struct ShmFixture : testing::Test {
    // Tests run side by side, and any address will do as a name.
    static IpAddress own_address(uint32_t number) {
        return IpAddress::from_v4(static_cast<uint32_t>(getpid()) << 8 | number);
    }

    std::unique_ptr<emu::Link> open(const IpAddress& address, emu::LinkObserver& observer) {
        auto link = must(emu::open_shm_link(*loop, {.address = address}));
        link->set_observer(&observer);
        return link;
    }

    bool wait_until(const std::function<bool()>& done) { return loop->run_until(done, 20s); }

    bool wait_for(const Recorder& recorder, size_t packets) {
        return wait_until([&] { return recorder.arrivals.size() >= packets; });
    }

    std::unique_ptr<EventLoop> loop = must(EventLoop::create());
    Recorder at_a{*loop};
    Recorder at_b{*loop};
    std::unique_ptr<emu::Link> a = open(own_address(1), at_a);
    std::unique_ptr<emu::Link> b = open(own_address(2), at_b);
};

}  // namespace twinpath::test
