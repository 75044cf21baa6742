#include "tools/export/fuse/fuse_file.hpp"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <cerrno>
#include <cstring>

namespace twinpath::exports {
namespace {

using mpio::IoStatus;
using mpio::Operation;

// A request is read to where the data of a write comes to lie page-aligned. The data of a read
// then leaves its request whole.
constexpr size_t kWriteHeaders = sizeof(fuse_in_header) + sizeof(fuse_write_in);
static_assert(sizeof(fuse_read_in) <= sizeof(fuse_write_in));

constexpr uint32_t kProtocolMinor = 31;
constexpr uint64_t kAttributeLifetimeSeconds = 1;
constexpr int kMaxRequestsPerPass = 64;
// Set in the name of a request, it names the interruption of that request.
constexpr uint64_t kInterruptionBit = 1;

template <typename T>
T fuse_field(ConstBytes message, size_t offset = sizeof(fuse_in_header)) {
    T field;
    std::memcpy(&field, message.subspan(offset, sizeof(T)).data(), sizeof(T));
    return field;
}

fuse_in_header header_of(ConstBytes message) {
    return fuse_field<fuse_in_header>(message, 0);
}

bool needs_answer(uint32_t opcode) {
    // A request to the disk cannot be withdrawn, and the only inode is never forgotten.
    return opcode != FUSE_INTERRUPT && opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET;
}

fuse_init_out terms_for(const fuse_init_in& offer) {
    return {.major = FUSE_KERNEL_VERSION,
            .minor = kProtocolMinor,
            .max_readahead = offer.max_readahead,
            .flags =
                offer.flags & (FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_BIG_WRITES | FUSE_MAX_PAGES),
            .max_background = BlockServer::kQueueDepth,
            .congestion_threshold = BlockServer::kQueueDepth,
            .max_write = BlockServer::kMaxTransfer,
            .max_pages = static_cast<uint16_t>(BlockServer::kMaxTransfer / getpagesize())};
}

fuse_attr_out attributes_of(const mpio::Geometry& geometry) {
    return {.attr_valid = kAttributeLifetimeSeconds,
            .attr = {.ino = FUSE_ROOT_ID,
                     .size = geometry.size,
                     .blocks = geometry.size / S_BLKSIZE,  // or it is taken for one large hole
                     .mode = S_IFREG | S_IRUSR | (geometry.read_only ? 0U : S_IWUSR),
                     .nlink = 1,
                     .uid = geteuid(),
                     .gid = getegid(),
                     .blksize = geometry.block_size}};
}

}  // namespace

bool FuseFile::is_alive(const FileDescriptor& connection) {
    pollfd query{.fd = connection.get()};
    return poll(&query, 1, 0) == 0;
}

FuseFile::FuseFile(EventLoop& loop, ExportedDisk& disk, tools::SharedMemory memory,
                   tools::SharedDescriptor connection)
    : BlockServer(disk, std::move(memory)),
      connection_(std::move(connection)),
      poll_(loop, [this](int) { read_requests(); }) {
    for (size_t index = 0; index < slots_.size(); ++index) {
        Slot& slot = slots_[index];
        slot.file = this;
        slot.message = slot_memory(index).subspan(kHeaderRoom - kWriteHeaders);
        slot.buffer = slot.message.subspan(kWriteHeaders).data();
        if (index != kScrapSlot) {
            free_slots_.push_back(slot);
        }
        if (is_unanswered(slot)) {
            handle(slot);
        }
    }
    watch();
}

// The kernel takes an empty answer to an interruption as long as it waits for the request itself.
bool FuseFile::is_unanswered(const Slot& slot) const {
    const fuse_in_header request = header_of(slot.message);
    const fuse_out_header probe{.len = sizeof(probe), .unique = request.unique | kInterruptionBit};
    return request.len > 0 && needs_answer(request.opcode) &&
           ::write(connection_->get(), &probe, sizeof(probe)) > 0;
}

void FuseFile::fail_requests_in_disk() {
    for (const Slot& slot : slots_) {
        if (is_unanswered(slot)) {
            reply(slot, EIO);
        }
    }
    watch();
}

FuseFile::Slot* FuseFile::slot_to_read_into() {
    if (mode() == Mode::failing) {
        return &slots_[kScrapSlot];
    }
    return mode() == Mode::serving && !free_slots_.empty() ? &free_slots_.front() : nullptr;
}

void FuseFile::watch() {
    if (!poll_.pending() && slot_to_read_into() != nullptr) {
        poll_.start(io::Poll{connection_->get(), POLLIN});
    }
}

void FuseFile::read_requests() {
    for (int count = 0; count < kMaxRequestsPerPass; ++count) {
        Slot* slot = slot_to_read_into();
        if (slot == nullptr) {
            break;
        }
        if (::read(connection_->get(), slot->message.data(), slot->message.size()) < 0) {
            if (errno == ENODEV) {
                return;  // unmounted or aborted, for good
            }
            break;
        }
        handle(*slot);
    }
    watch();
}

void FuseFile::handle(Slot& slot) {
    const uint32_t opcode = header_of(slot.message).opcode;
    const mpio::Geometry disk = geometry();
    switch (opcode) {
        case FUSE_READ: {
            const auto read = fuse_field<fuse_read_in>(slot.message);
            const uint64_t begin = std::min<uint64_t>(read.offset, disk.size);
            return start(slot, Operation::read, begin,
                         std::min<uint64_t>({read.size, kMaxTransfer, disk.size - begin}));
        }
        case FUSE_WRITE:
            return start_write(slot);
        case FUSE_FSYNC:  // also a device's FUA, which the block layer turns into a flush
            return start(slot, Operation::flush, 0, 0);
        case FUSE_FALLOCATE:
            return start_fallocate(slot);
        case FUSE_INIT:
            return reply_with(slot, terms_for(fuse_field<fuse_init_in>(slot.message)));
        case FUSE_GETATTR:
            return reply_with(slot, attributes_of(disk));
        case FUSE_SETATTR:
            return set_attributes(slot);
        case FUSE_STATFS:  // the loop device takes its discard granularity from here
            return reply_with(
                slot, fuse_statfs_out{.st = {.bsize = disk.block_size, .frsize = disk.block_size}});
        case FUSE_OPEN:
            return reply_with(slot, fuse_open_out{.open_flags = FOPEN_DIRECT_IO});
        case FUSE_RELEASE:
            return reply(slot, 0);
        default:
            if (needs_answer(opcode)) {
                reply(slot, ENOSYS);
            }
    }
}

void FuseFile::start(Slot& slot, Operation operation, uint64_t offset, uint64_t length) {
    if (&slot == &slots_[kScrapSlot]) {
        return reply(slot, EIO);
    }
    slot.unlink();
    slot.operation = operation;
    slot.offset = offset;
    slot.length = length;
    // The kernel leaves O_SYNC to a server that bypasses its cache.
    slot.force_unit_access = operation == Operation::write &&
                             (fuse_field<fuse_write_in>(slot.message).flags & O_DSYNC) != 0;
    submit(slot);
}

void FuseFile::start_write(Slot& slot) {
    const auto write = fuse_field<fuse_write_in>(slot.message);
    if (write.offset >= geometry().size) {
        return reply(slot, ENOSPC);
    }
    start(slot, Operation::write, write.offset,
          std::min<uint64_t>(write.size, geometry().size - write.offset));
}

// The loop device punches a hole for a discard, but also to write zeroes. So a hole must read as
// zeroes, which a trim does not promise. And a discard must not allocate, so a hole is refused
// unless it is a real one. The kernel then drops a discard, and writes zeroes itself.
void FuseFile::start_fallocate(Slot& slot) {
    const auto request = fuse_field<fuse_fallocate_in>(slot.message);
    const uint32_t action = request.mode & ~FALLOC_FL_KEEP_SIZE;
    const bool punches = action == FALLOC_FL_PUNCH_HOLE && geometry().can_zero_thinly;
    if (!punches && action != FALLOC_FL_ZERO_RANGE) {
        return reply(slot, EOPNOTSUPP);
    }
    slot.may_deallocate = slot.must_deallocate = punches;
    start(slot, Operation::write_zeroes, request.offset, request.length);
}

// A program that believed that it had truncated the file would skip the zeroes that it copies.
void FuseFile::set_attributes(const Slot& slot) {
    const auto change = fuse_field<fuse_setattr_in>(slot.message);
    const bool resizes = (change.valid & FATTR_SIZE) != 0 && change.size != geometry().size;
    if (resizes || (change.valid & (FATTR_MODE | FATTR_UID | FATTR_GID)) != 0) {
        return reply(slot, EPERM);
    }
    reply_with(slot, attributes_of(geometry()));
}

void FuseFile::finish(Slot& slot, IoStatus status) {
    if (!note_completion(slot, status)) {
        return;
    }
    if (status == IoStatus::ok && slot.operation == Operation::read) {
        reply(slot, 0, {slot.buffer, slot.length});
    } else if (status == IoStatus::ok && slot.operation == Operation::write) {
        reply_with(slot, fuse_write_out{.size = static_cast<uint32_t>(slot.length)});
    } else {
        reply(slot, mpio::to_errno(status));
    }
    free_slots_.push_front(slot);
    watch();
}

// This fails only if the kernel no longer waits for the answer.
void FuseFile::reply(const Slot& slot, int error, ConstBytes payload) const {
    fuse_out_header header{.len = static_cast<uint32_t>(sizeof(header) + payload.size()),
                           .error = -error,
                           .unique = header_of(slot.message).unique};
    const std::array parts{iovec{&header, sizeof(header)},
                           iovec{const_cast<std::byte*>(payload.data()), payload.size()}};
    std::ignore = writev(connection_->get(), parts.data(), parts.size());
}

template <typename Payload>
void FuseFile::reply_with(const Slot& slot, const Payload& payload) const {
    reply(slot, 0, std::as_bytes(std::span(&payload, 1)));
}

}  // namespace twinpath::exports
