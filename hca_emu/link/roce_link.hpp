#pragma once

#include <memory>

#include "hca_emu/link/link.hpp"

namespace twinpath {
class EventLoop;
}  // namespace twinpath

namespace twinpath::emu {

class CaptureFile;

// What becomes of an address that no interface has yet. A link that awaits it holds its port, and
// has no carrier until it comes.
enum class LateAddress { refused, awaited };

struct RoceLinkOptions {
    IpAddress address;
    std::shared_ptr<CaptureFile> capture = nullptr;
    // What to ask the kernel for, in each direction. The default is 4 MiB.
    std::optional<size_t> socket_buffer_size = std::nullopt;
    LateAddress late_address = LateAddress::refused;
    // 0 to 63. A lossless network sorts RoCE into its priority by this.
    uint8_t dscp = 0;
};

// RoCEv2 from an ordinary UDP socket on port 4791 of `options.address`. It needs no privilege.
//
// Consecutive packets to one destination cost far less when they have the same size, as they then
// pass through the kernel as one. Destroying the link first sends what is queued.
Result<std::unique_ptr<Link>> open_roce_link(EventLoop& loop, const RoceLinkOptions& options);

}  // namespace twinpath::emu
