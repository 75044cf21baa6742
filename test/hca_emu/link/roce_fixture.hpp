#pragma once

#include "hca_emu/link/roce_link.hpp"
#include "test/hca_emu/link/link_support.hpp"

namespace twinpath::test {

struct RoceFixture : LinkFixture {
    std::unique_ptr<emu::Link> open(const emu::RoceLinkOptions& options, Recorder& recorder) {
        auto link = must(emu::open_roce_link(*loop, options));
        link->set_observer(&recorder);
        return link;
    }

    // Sends packets numbered from 0, in one pass of the loop.
    static void send_burst(emu::Link& link, const IpAddress& to, const std::vector<size_t>& sizes) {
        uint32_t number = 0;
        for (const size_t size : sizes) {
            ASSERT_TRUE(send(link, to, numbered_packet(number++, size)));
        }
    }
};

}  // namespace twinpath::test
