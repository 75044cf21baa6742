#pragma once

#include <memory>

#include "hca_emu/link/link.hpp"

namespace twinpath {
class EventLoop;
}

namespace twinpath::emu {

class CaptureFile;

struct ShmLinkOptions {
    IpAddress address;  // only a name: no interface need have it
    std::shared_ptr<CaptureFile> capture = nullptr;
};

// RoCE's packets through shared rings, between processes of one user in one network namespace.
// The MTU is 32 KiB and there is no ICRC. While both ends are busy, neither makes a system call.
//
// Only packets are shared, never a caller's buffer. The payload of a long packet is delivered in
// place, where the peer can still change it, so an observer must read each byte only once.
Result<std::unique_ptr<Link>> open_shm_link(EventLoop& loop, const ShmLinkOptions& options);

// The abstract Unix socket by which a link holds its address.
std::string shm_link_name(const IpAddress& address);

}  // namespace twinpath::emu
