#include "tools/export/block/block_server.hpp"

#include <sys/mman.h>

namespace twinpath::exports {
namespace {

bool writes_data(const mpio::Request& request) {
    return request.operation == mpio::Operation::write ||
           request.operation == mpio::Operation::write_zeroes;
}

}  // namespace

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

BlockServer::BlockServer(ExportedDisk& disk, PageBuffer memory)
    : disk_(disk), memory_(std::move(memory)), loss_cursor_(disk.new_loss_cursor()) {
    loss_cursor_.is_sticky = true;
}

Bytes BlockServer::slot_memory(size_t index) const {
    return memory_.bytes().subspan(index * kSlotSize, kSlotSize);
}

void BlockServer::submit(mpio::Request& request) {
    ++requests_in_disk_;
    tally_.writes += writes_data(request) ? 1 : 0;
    request.loss_cursor = &loss_cursor_;
    disk_.submit(request);
}

void BlockServer::count_completion(const mpio::Request& request, mpio::IoStatus status) {
    --requests_in_disk_;
    if (status == mpio::IoStatus::ok || status == mpio::IoStatus::unsupported) {
        return;
    }
    if (writes_data(request)) {
        ++tally_.failed_writes;
    } else if (request.operation == mpio::Operation::flush &&
               (status != mpio::IoStatus::device_error || !has_lost_cache())) {
        ++tally_.failed_flushes;
    }
}

}  // namespace twinpath::exports
