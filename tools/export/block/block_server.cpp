#include "tools/export/block/block_server.hpp"

#include <sys/mman.h>

namespace twinpath::exports {

void BlockServer::abandon(std::unique_ptr<BlockServer> server) {
    server->disconnect();
    if (server->is_held_by_kernel()) {
        // Its device could not be removed. It goes on failing requests until the process ends.
        [[maybe_unused]] const BlockServer* kept = server.release();
    } else if (server->requests_in_disk_ > 0) {
        ExportedDisk& disk = server->disk_;
        disk.keep_until_idle(std::move(server));
    }
}

Result<PageBuffer> BlockServer::allocate_slots(size_t count) {
    Result<PageBuffer> memory = PageBuffer::allocate(count * kSlotSize);
    TWINPATH_TRY(memory);
    const Bytes bytes = memory->bytes();
    madvise(bytes.data(), bytes.size(), MADV_DONTFORK);  // or a child makes them copy-on-write
    madvise(bytes.data(), bytes.size(), MADV_HUGEPAGE);  // the kernel pins each page that it copies
    madvise(bytes.data(), bytes.size(), MADV_POPULATE_WRITE);
    return memory;
}

BlockServer::BlockServer(EventLoop& loop, ExportedDisk& disk, PageBuffer memory)
    : loop_(loop), disk_(disk), memory_(std::move(memory)), loss_cursor_(disk.new_loss_cursor()) {
    loss_cursor_.is_sticky = true;
}

std::optional<Instant> BlockServer::stalled_since() const {
    return requests_in_disk_ > 0 ? std::optional(last_progress_) : std::nullopt;
}

Bytes BlockServer::slot_memory(size_t index) const {
    return memory_.bytes().subspan(index * kSlotSize, kSlotSize);
}

void BlockServer::submit(DiskRequest& request) {
    if (requests_in_disk_++ == 0) {
        last_progress_ = loop_.now();
    }
    request.loss_cursor = &loss_cursor_;
    disk_.submit(request);
}

void BlockServer::count_completion() {
    --requests_in_disk_;
    last_progress_ = loop_.now();
}

}  // namespace twinpath::exports
