#include "tools/export/block/block_server.hpp"

namespace twinpath::exports {
namespace {

using tools::SharedMemory;

bool writes_data(const mpio::Request& request) {
    return request.operation == mpio::Operation::write ||
           request.operation == mpio::Operation::write_zeroes;
}

}  // namespace

Result<FileDescriptor> BlockServer::create_memory(const mpio::LossCursor& losses) {
    Result<FileDescriptor> memory = SharedMemory::create("twinpath-buffers", kMemorySize);
    TWINPATH_TRY(memory);
    const Result<SharedMemory> mapped = map_memory(*memory);
    TWINPATH_TRY(mapped);
    new (mapped->bytes().data())
        Account{.losses = {.losses_known = losses.losses_known, .is_sticky = true}};
    return memory;
}

Result<SharedMemory> BlockServer::map_memory(const FileDescriptor& memory) {
    return SharedMemory::map(memory, 0, kMemorySize, SharedMemory::Residence::at_once);
}

void BlockServer::abandon(std::unique_ptr<BlockServer> server) {
    if (server->is_connected()) {
        server->mode_ = Mode::silent;
    }
    if (server->is_held_by_kernel()) {
        // The kernel keeps its commands until the device is removed or the process ends.
        [[maybe_unused]] const BlockServer* kept = server.release();
    } else if (!server->is_idle()) {
        ExportedDisk& disk = server->disk_;
        disk.keep_until_idle(std::move(server));
    }
}

BlockServer::BlockServer(ExportedDisk& disk, SharedMemory memory)
    : disk_(disk),
      memory_(std::move(memory)),
      account_(*reinterpret_cast<Account*>(memory_.bytes().data())) {}

void BlockServer::disconnect() {
    if (std::exchange(mode_, Mode::failing) != Mode::failing) {
        fail_requests_in_disk();
    }
}

Bytes BlockServer::slot_memory(size_t index) const {
    return memory_.bytes().subspan(kHeaderRoom + index * kSlotSize, kSlotSize);
}

void BlockServer::submit(mpio::Request& request) {
    ++requests_in_disk_;
    account_.tally.writes += writes_data(request) ? 1 : 0;
    request.loss_cursor = &account_.losses;
    disk_.submit(request);
}

bool BlockServer::note_completion(const mpio::Request& request, mpio::IoStatus status) {
    --requests_in_disk_;
    if (mode_ == Mode::silent) {
        return false;
    }
    if (status != mpio::IoStatus::ok && status != mpio::IoStatus::unsupported) {
        if (writes_data(request)) {
            ++account_.tally.failed_writes;
        } else if (request.operation == mpio::Operation::flush &&
                   (status != mpio::IoStatus::device_error || !has_lost_cache())) {
            ++account_.tally.failed_flushes;
        }
    }
    return is_connected();
}

}  // namespace twinpath::exports
