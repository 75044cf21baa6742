#pragma once

#include "hca_emu/link/roce_link.hpp"
#include "test/hca_emu/link/link_support.hpp"
#include "transport/io/event_loop.hpp"

namespace twinpath::test {

struct RoceFixture : testing::Test {
    std::unique_ptr<emu::Link> open(const emu::RoceLinkOptions& options, Recorder& recorder) {
        auto link = must(emu::open_roce_link(*loop, options));
        link->set_observer(&recorder);
        return link;
    }

    bool wait_until(const std::function<bool()>& done) { return loop->run_until(done, 20s); }

    bool wait_for(const Recorder& recorder, size_t packets) {
        return wait_until([&] { return recorder.arrivals.size() >= packets; });
    }

    // Sends packets numbered from 0, in one pass of the loop.
    static void send_burst(emu::Link& link, const IpAddress& to, const std::vector<size_t>& sizes) {
        uint32_t number = 0;
        for (const size_t size : sizes) {
            ASSERT_TRUE(send(link, to, numbered_packet(number++, size)));
        }
    }

    std::unique_ptr<EventLoop> loop = must(EventLoop::create());
    Recorder at_a{*loop};
    Recorder at_b{*loop};
};

}  // namespace twinpath::test
