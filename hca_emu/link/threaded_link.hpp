#pragma once

#include <memory>

#include "hca_emu/link/link.hpp"

namespace twinpath {
class EventLoop;
class LoopThread;
}  // namespace twinpath

namespace twinpath::emu {

// Opens the link of one thread, on that thread. The caller's is number 0.
using ThreadLinkOpener = std::function<Result<std::unique_ptr<Link>>(EventLoop&, size_t thread)>;

// One port made of a link on the caller's loop and one on each of `threads`, which must outlive
// it. A queue pair's packets leave by the link that thread_of() names. The observer hears of all
// packets on the caller's loop, so nothing above the link knows of threads.
Result<std::unique_ptr<Link>> open_threaded_link(
    EventLoop& loop, std::span<const std::unique_ptr<LoopThread>> threads, size_t longest_packet,
    const ThreadLinkOpener& open);

}  // namespace twinpath::emu
