#include "tools/export/fuse/fuse_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/uio.h>

#include <cerrno>
#include <cstring>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

using mpio::IoStatus;
using mpio::Operation;

// A request is read to where the data of a write comes to lie page-aligned.
constexpr size_t kWriteHeaders = sizeof(fuse_in_header) + sizeof(fuse_write_in);

constexpr mode_t kFileMode = S_IFREG | S_IRUSR | S_IWUSR;
constexpr double kAttributeLifetimeSeconds = 1;
constexpr int kMaxRequestsPerPass = 64;
constexpr auto kPlainMemory = static_cast<fuse_buf_flags>(0);

template <typename T>
T fuse_field(ConstBytes message, size_t offset = sizeof(fuse_in_header)) {
    T field;
    std::memcpy(&field, message.subspan(offset, sizeof(T)).data(), sizeof(T));
    return field;
}

}  // namespace

// What libfuse calls from inside read_requests().
struct FuseFile::Handlers {
    static FuseFile& file_of(fuse_req_t request) {
        return *static_cast<FuseFile*>(fuse_req_userdata(request));
    }

    static void init(void* /*file*/, fuse_conn_info* connection) {
        connection->want = connection->capable & (FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO);
        connection->max_write = kMaxTransfer;
        connection->max_read = kMaxTransfer;
        connection->max_background = kQueueDepth;
        connection->congestion_threshold = kQueueDepth;
    }

    static void getattr(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*info*/) {
        const mpio::Geometry geometry = file_of(request).geometry();
        struct stat attributes{};
        attributes.st_ino = inode;
        attributes.st_mode = kFileMode;
        attributes.st_nlink = 1;
        attributes.st_uid = geteuid();
        attributes.st_gid = getegid();
        attributes.st_size = static_cast<off_t>(geometry.size);
        attributes.st_blksize = geometry.block_size;
        fuse_reply_attr(request, &attributes, kAttributeLifetimeSeconds);
    }

    // The loop device takes its discard granularity from here.
    static void statfs(fuse_req_t request, fuse_ino_t /*inode*/) {
        struct statvfs status{};
        status.f_bsize = file_of(request).geometry().block_size;
        status.f_frsize = status.f_bsize;
        fuse_reply_statfs(request, &status);
    }

    static void open(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info) {
        info->direct_io = 1;
        fuse_reply_open(request, info);
    }

    static fuse_session* new_session(FuseFile& file) {
        const fuse_lowlevel_ops operations{
            .init = init, .getattr = getattr, .open = open, .statfs = statfs};
        std::string program = "twinpath";
        std::string option = fmt::format("-omax_read={}", kMaxTransfer);
        std::array argv{program.data(), option.data()};
        fuse_args arguments{.argc = static_cast<int>(argv.size()), .argv = argv.data()};
        fuse_session* session =
            fuse_session_new(&arguments, &operations, sizeof(operations), &file);
        fuse_opt_free_args(&arguments);
        return session;
    }
};

void FuseFile::Slot::on_complete(IoStatus status) {
    file->finish(*this, status);
}

Result<std::unique_ptr<FuseFile>> FuseFile::mount(EventLoop& loop, ExportedDisk& disk,
                                                  const std::string& path) {
    Result<PageBuffer> memory = allocate_slots(kQueueDepth + kSpareSlots);
    TWINPATH_TRY(memory);
    std::unique_ptr<FuseFile> file(new FuseFile(loop, disk, *std::move(memory)));
    TWINPATH_TRY(file->connect(path));
    return file;
}

FuseFile::FuseFile(EventLoop& loop, ExportedDisk& disk, PageBuffer memory)
    : BlockServer(disk, std::move(memory)),
      poll_(loop, [this](int, uint32_t) { read_requests(); }) {
    for (size_t index = 0; index < slots_.size(); ++index) {
        Slot& slot = slots_[index];
        slot.file = this;
        slot.memory = slot_memory(index);
        slot.buffer = slot.memory.subspan(kHeaderRoom).data();
        free_slots_.push_back(slot);
    }
}

FuseFile::~FuseFile() {
    disconnect();
}

// libfuse's own mounting may run other programs and prints its errors, so it gets a descriptor.
Result<void> FuseFile::connect(const std::string& path) {
    const FileDescriptor device(::open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC));
    if (!device) {
        return system_error(errno, "cannot open /dev/fuse", "load the fuse module");
    }
    const int session_fd = fcntl(device.get(), F_DUPFD_CLOEXEC, 0);
    session_ = Handlers::new_session(*this);
    if (session_ == nullptr ||
        fuse_session_mount(session_, fmt::format("/dev/fd/{}", session_fd).c_str()) != 0) {
        ::close(session_fd);
        return Error{Errc::exhausted,
                     "cannot start a FUSE session; check the limits on open files and memory"};
    }
    const std::string settings =
        fmt::format("fd={},rootmode={:o},user_id={},group_id={},max_read={}", device.get(),
                    kFileMode, geteuid(), getegid(), kMaxTransfer);
    if (::mount("twinpath", path.c_str(), kFileSystemType, MS_NOSUID | MS_NODEV | MS_NOEXEC,
                settings.c_str()) < 0) {
        const int cause = errno;
        return system_error(cause, "cannot mount FUSE on " + quoted_text(path),
                            "run as root, outside a container that forbids mounting");
    }
    watch();
    return {};
}

void FuseFile::disconnect() {
    poll_.cancel();
    if (session_ != nullptr) {
        fuse_session_destroy(std::exchange(session_, nullptr));
    }
}

void FuseFile::watch() {
    poll_.start([this](io_uring_sqe* sqe) {
        io_uring_prep_poll_add(sqe, fuse_session_fd(session_), POLLIN);
    });
}

void FuseFile::read_requests() {
    for (int count = 0; count < kMaxRequestsPerPass && !free_slots_.empty(); ++count) {
        Slot& slot = free_slots_.front();
        const Bytes room = slot.memory.subspan(kHeaderRoom - kWriteHeaders);
        const ssize_t size = ::read(fuse_session_fd(session_), room.data(), room.size());
        if (size < 0) {
            if (errno == ENODEV) {
                return;  // unmounted or aborted, for good
            }
            break;
        }
        handle(slot, room.first(size));
    }
    if (!free_slots_.empty()) {  // else finish() resumes
        watch();
    }
}

void FuseFile::handle(Slot& slot, Bytes message) {
    const auto header = fuse_field<fuse_in_header>(message, 0);
    slot.unique = header.unique;
    switch (header.opcode) {
        case FUSE_READ: {
            const auto read = fuse_field<fuse_read_in>(message);
            const uint64_t disk_size = geometry().size;
            const uint64_t begin = std::min<uint64_t>(read.offset, disk_size);
            start(slot, Operation::read, begin,
                  std::min<uint64_t>({read.size, kMaxTransfer, disk_size - begin}));
            break;
        }
        case FUSE_WRITE:
            start(slot, Operation::write, fuse_field<fuse_write_in>(message).offset,
                  message.size() - kWriteHeaders);
            break;
        case FUSE_FSYNC:  // also FUA, which the block layer turns into a flush after the write
            start(slot, Operation::flush, 0, 0);
            break;
        case FUSE_FALLOCATE:
            start_fallocate(slot, message);
            break;
        case FUSE_INTERRUPT:  // a request to the disk cannot be withdrawn
            break;
        default: {
            const fuse_buf buffer{
                .size = message.size(), .flags = kPlainMemory, .mem = message.data()};
            fuse_session_process_buf(session_, &buffer);
        }
    }
}

void FuseFile::start(Slot& slot, Operation operation, uint64_t offset, uint64_t length) {
    slot.unlink();
    slot.operation = operation;
    slot.offset = offset;
    slot.length = length;
    submit(slot);
}

// The loop device punches a hole for a discard, but also to write zeroes. So a hole must read as
// zeroes, which a trim does not promise. And a discard must not allocate, so a hole is refused
// unless it is a real one. The kernel then drops a discard, and writes zeroes itself.
void FuseFile::start_fallocate(Slot& slot, ConstBytes message) {
    const auto request = fuse_field<fuse_fallocate_in>(message);
    const uint32_t action = request.mode & ~FALLOC_FL_KEEP_SIZE;
    const bool punches = action == FALLOC_FL_PUNCH_HOLE && geometry().can_zero_thinly;
    if (!punches && action != FALLOC_FL_ZERO_RANGE) {
        reply(slot, EOPNOTSUPP);
        return;
    }
    slot.may_deallocate = slot.must_deallocate = punches;
    start(slot, Operation::write_zeroes, request.offset, request.length);
}

void FuseFile::finish(Slot& slot, IoStatus status) {
    count_completion(slot, status);
    if (!is_connected()) {
        return;
    }
    if (status == IoStatus::ok && slot.operation == Operation::read) {
        reply(slot, 0, {slot.buffer, slot.length});
    } else if (status == IoStatus::ok && slot.operation == Operation::write) {
        const fuse_write_out written{.size = static_cast<uint32_t>(slot.length)};
        reply(slot, 0, std::as_bytes(std::span(&written, 1)));
    } else {
        reply(slot, mpio::to_errno(status));
    }
    if (free_slots_.empty()) {
        watch();
    }
    free_slots_.push_front(slot);
}

// This fails only if the kernel no longer waits for the answer.
void FuseFile::reply(const Slot& slot, int error, ConstBytes payload) {
    fuse_out_header header{.len = static_cast<uint32_t>(sizeof(header) + payload.size()),
                           .error = -error,
                           .unique = slot.unique};
    const std::array parts{iovec{&header, sizeof(header)},
                           iovec{const_cast<std::byte*>(payload.data()), payload.size()}};
    std::ignore = writev(fuse_session_fd(session_), parts.data(), parts.size());
}

}  // namespace twinpath::exports
