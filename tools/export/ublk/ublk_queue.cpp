#include "tools/export/ublk/ublk_queue.hpp"

#include <fcntl.h>
#include <linux/ublk_cmd.h>
#include <sys/mman.h>

#include <bit>
#include <cerrno>

#include "transport/io/log.hpp"

namespace twinpath::exports {
namespace {

constexpr uint64_t kUblkSector = 512;
constexpr size_t kDescriptorBytes = BlockServer::kQueueDepth * sizeof(ublksrv_io_desc);

std::optional<mpio::Operation> operation_of(const ublksrv_io_desc& descriptor) {
    switch (ublksrv_get_op(&descriptor)) {
        case UBLK_IO_OP_READ:
            return mpio::Operation::read;
        case UBLK_IO_OP_WRITE:
            return mpio::Operation::write;
        case UBLK_IO_OP_FLUSH:
            return mpio::Operation::flush;
        case UBLK_IO_OP_DISCARD:
            return mpio::Operation::trim;
        case UBLK_IO_OP_WRITE_ZEROES:
            return mpio::Operation::write_zeroes;
        default:
            return std::nullopt;
    }
}

}  // namespace

UblkQueue::Tag::Tag(EventLoop& loop, UblkQueue& owner, uint16_t tag_number)
    : queue(owner),
      number(tag_number),
      command(loop, [this](int result) { queue.on_request(*this, result); }) {
    buffer = queue.slot_memory(number).subspan(kHeaderRoom).data();
}

void UblkQueue::Tag::on_complete(mpio::IoStatus status) {
    queue.finish(*this, status);
}

void UblkQueue::UnmapDescriptors::operator()(const ublksrv_io_desc* descriptors) const {
    munmap(const_cast<ublksrv_io_desc*>(descriptors), kDescriptorBytes);
}

Result<std::unique_ptr<UblkQueue>> UblkQueue::open(EventLoop& loop, ExportedDisk& disk,
                                                   tools::SharedMemory memory, ublk::DeviceId id) {
    std::unique_ptr<UblkQueue> queue(new UblkQueue(disk, std::move(memory), id));
    TWINPATH_TRY(queue->open_device());
    for (uint16_t number = 0; number < kQueueDepth; ++number) {
        queue->hand_back(queue->tags_.emplace_back(loop, *queue, number), UBLK_IO_FETCH_REQ, 0);
    }
    SystemLoop::of(loop).backend().submit();
    return queue;
}

UblkQueue::UblkQueue(ExportedDisk& disk, tools::SharedMemory memory, ublk::DeviceId id)
    : BlockServer(disk, std::move(memory)), id_(id) {}

Result<void> UblkQueue::open_device() {
    const std::string path = ublk::character_device_path(id_);
    device_ = FileDescriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC));
    void* mapping = device_ ? mmap(nullptr, kDescriptorBytes, PROT_READ, MAP_SHARED | MAP_POPULATE,
                                   device_.get(), UBLKSRV_CMD_BUF_OFFSET)
                            : MAP_FAILED;
    if (mapping == MAP_FAILED) {
        const int cause = errno;
        return system_error(cause, "cannot open " + path, "use --block-driver fuse");
    }
    descriptors_.reset(static_cast<const ublksrv_io_desc*>(mapping));
    return {};
}

void UblkQueue::fail_requests_in_disk() {
    for (Tag& tag : tags_) {
        if (tag.awaits_answer) {
            answer(tag, -EIO);
        }
    }
}

void UblkQueue::on_request(Tag& tag, int result) {
    if (result == UBLK_IO_RES_ABORT) {
        return;  // the device is going
    }
    if (result != UBLK_IO_RES_OK) {
        log::error("{}", system_error(-result, "ublk refused a command", "see dmesg").message);
        return;
    }
    const ublksrv_io_desc& descriptor = descriptors_.get()[tag.number];
    const std::optional<mpio::Operation> operation = operation_of(descriptor);
    tag.awaits_answer = true;
    if (!is_connected() || !operation) {
        return answer(tag, operation ? -EIO : -EOPNOTSUPP);
    }
    if (mode() != Mode::serving) {
        return;  // the kernel gives it to the successor
    }
    tag.operation = *operation;
    tag.offset = descriptor.start_sector * kUblkSector;
    tag.length = descriptor.nr_sectors * kUblkSector;
    tag.force_unit_access = (descriptor.op_flags & UBLK_IO_F_FUA) != 0;
    tag.may_deallocate = *operation == mpio::Operation::write_zeroes &&
                         (descriptor.op_flags & UBLK_IO_F_NOUNMAP) == 0 && geometry().can_trim;
    submit(tag);
}

void UblkQueue::finish(Tag& tag, mpio::IoStatus status) {
    if (note_completion(tag, status)) {
        answer(tag, status == mpio::IoStatus::ok ? static_cast<int>(tag.length)
                                                 : -mpio::to_errno(status));
    }
}

void UblkQueue::answer(Tag& tag, int result) {
    tag.awaits_answer = false;
    hand_back(tag, UBLK_IO_COMMIT_AND_FETCH_REQ, result);
}

void UblkQueue::hand_back(Tag& tag, uint32_t command, int result) {
    // After a disconnect the disk may still be writing from the tag's own buffer.
    const std::byte* buffer = is_connected() ? tag.buffer : slot_memory(kScrapSlot).data();
    const ublksrv_io_cmd arguments{
        .tag = tag.number, .result = result, .addr = reinterpret_cast<uintptr_t>(buffer)};
    tag.command.start(
        io::DriverCommand{device_.get(), ublk::encode_command(command, sizeof(arguments)),
                          std::bit_cast<decltype(io::DriverCommand::arguments)>(arguments)});
}

}  // namespace twinpath::exports
