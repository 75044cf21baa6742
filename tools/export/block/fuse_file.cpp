#include "tools/export/block/fuse_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include <cerrno>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

using mpio::IoStatus;
using mpio::Operation;

constexpr size_t kMaxTransfer = 1 * kMiB;

// A slot is this much room for the request's headers, and then the data, page-aligned.
constexpr size_t kHeaderRoom = 4 * kKiB;
constexpr size_t kSlotSize = kHeaderRoom + kMaxTransfer;
constexpr size_t kWriteHeaders = sizeof(fuse_in_header) + sizeof(fuse_write_in);

constexpr mode_t kFileMode = S_IFREG | S_IRUSR | S_IWUSR;
constexpr double kAttributeLifetimeSeconds = 1;
constexpr int kMaxRequestsPerPass = 64;
constexpr auto kPlainMemory = static_cast<fuse_buf_flags>(0);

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
        const mpio::Geometry geometry = file_of(request).disk_.geometry();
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
        status.f_bsize = file_of(request).disk_.geometry().block_size;
        status.f_frsize = status.f_bsize;
        fuse_reply_statfs(request, &status);
    }

    static void open(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info) {
        info->direct_io = 1;
        fuse_reply_open(request, info);
    }

    static void read(fuse_req_t request, fuse_ino_t /*inode*/, size_t size, off_t offset,
                     fuse_file_info* /*info*/) {
        FuseFile& file = file_of(request);
        const uint64_t disk_size = file.disk_.geometry().size;
        const uint64_t begin = std::min<uint64_t>(offset, disk_size);
        const uint64_t length = std::min({size, kMaxTransfer, disk_size - begin});
        Slot& slot = file.claim_slot(request, Operation::read, begin, length);
        slot.buffer = slot.memory.subspan(kHeaderRoom).data();
        file.disk_.submit(slot);
    }

    static void write(fuse_req_t request, fuse_ino_t /*inode*/, const char* data, size_t size,
                      off_t offset, fuse_file_info* /*info*/) {
        FuseFile& file = file_of(request);
        Slot& slot = file.claim_slot(request, Operation::write, offset, size);
        slot.buffer = reinterpret_cast<std::byte*>(const_cast<char*>(data));  // within the slot
        file.disk_.submit(slot);
    }

    // Also stands for FUA, which the block layer turns into a flush after the write.
    static void fsync(fuse_req_t request, fuse_ino_t /*inode*/, int /*data_only*/,
                      fuse_file_info* /*info*/) {
        FuseFile& file = file_of(request);
        file.disk_.submit(file.claim_slot(request, Operation::flush, 0, 0));
    }

    // The loop device punches a hole for a discard, but also to write zeroes. So a hole must read
    // as zeroes, which a trim does not promise. Where holes are refused, it writes the zeroes.
    static void fallocate(fuse_req_t request, fuse_ino_t /*inode*/, int mode, off_t offset,
                          off_t length, fuse_file_info* /*info*/) {
        FuseFile& file = file_of(request);
        const int action = mode & ~FALLOC_FL_KEEP_SIZE;
        const bool punches = action == FALLOC_FL_PUNCH_HOLE && file.disk_.geometry().can_trim;
        if (!punches && action != FALLOC_FL_ZERO_RANGE) {
            fuse_reply_err(request, EOPNOTSUPP);
            return;
        }
        Slot& slot = file.claim_slot(request, Operation::write_zeroes, offset, length);
        slot.may_deallocate = punches;
        file.disk_.submit(slot);
    }

    static fuse_session* new_session(FuseFile& file) {
        const fuse_lowlevel_ops operations{.init = init,
                                           .getattr = getattr,
                                           .open = open,
                                           .read = read,
                                           .write = write,
                                           .fsync = fsync,
                                           .statfs = statfs,
                                           .fallocate = fallocate};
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

void FuseFile::Slot::on_done(IoStatus status) {
    file->reply(*this, status);
}

Result<std::unique_ptr<FuseFile>> FuseFile::mount(EventLoop& loop, ExportedDisk& disk,
                                                  const std::string& path) {
    Result<PageBuffer> memory = PageBuffer::allocate((kQueueDepth + kSpareSlots) * kSlotSize);
    TWINPATH_TRY(memory);
    // Writing back dirty pages is how the kernel frees memory, so it must need none: the pages
    // are resident from the start, and no child makes them copy-on-write.
    madvise(memory->bytes().data(), memory->bytes().size(), MADV_DONTFORK);
    madvise(memory->bytes().data(), memory->bytes().size(), MADV_POPULATE_WRITE);
    std::unique_ptr<FuseFile> file(new FuseFile(loop, disk, *std::move(memory)));
    TWINPATH_TRY(file->connect(path));
    return file;
}

FuseFile::FuseFile(EventLoop& loop, ExportedDisk& disk, PageBuffer memory)
    : loop_(loop),
      disk_(disk),
      memory_(std::move(memory)),
      poll_(loop, [this](int, uint32_t) { read_requests(); }) {
    size_t offset = 0;
    for (Slot& slot : slots_) {
        slot.file = this;
        slot.memory = memory_.bytes().subspan(offset, kSlotSize);
        offset += kSlotSize;
        free_slots_.push_back(slot);
    }
}

FuseFile::~FuseFile() {
    disconnect();
}

void FuseFile::abandon(std::unique_ptr<FuseFile> file) {
    file->disconnect();
    if (file->slots_in_disk_ > 0) {
        ExportedDisk& disk = file->disk_;
        disk.keep_until_idle(std::move(file));
    }
}

std::optional<Instant> FuseFile::stalled_since() const {
    return slots_in_disk_ > 0 ? std::optional(last_progress_) : std::nullopt;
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
    for (Slot& slot : slots_) {
        if (slot.request != nullptr) {
            fuse_reply_none(std::exchange(slot.request, nullptr));  // only frees it
        }
    }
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
    for (int count = 0; count < kMaxRequestsPerPass; ++count) {
        if (free_slots_.empty()) {
            return;  // reply() resumes
        }
        const Bytes room = free_slots_.front().memory.subspan(kHeaderRoom - kWriteHeaders);
        const ssize_t size = ::read(fuse_session_fd(session_), room.data(), room.size());
        if (size < 0) {
            if (errno == ENODEV) {
                return;  // unmounted or aborted, for good
            }
            break;
        }
        const fuse_buf message{
            .size = static_cast<size_t>(size), .flags = kPlainMemory, .mem = room.data()};
        fuse_session_process_buf(session_, &message);
    }
    if (!free_slots_.empty()) {
        watch();
    }
}

// Takes the slot that the request has just been read into.
FuseFile::Slot& FuseFile::claim_slot(fuse_req* request, Operation operation, uint64_t offset,
                                     uint64_t length) {
    if (slots_in_disk_++ == 0) {
        last_progress_ = loop_.now();
    }
    Slot& slot = take_front(free_slots_);
    slot.request = request;
    slot.operation = operation;
    slot.offset = offset;
    slot.length = length;
    return slot;
}

void FuseFile::reply(Slot& slot, IoStatus status) {
    --slots_in_disk_;
    last_progress_ = loop_.now();
    if (session_ == nullptr) {
        return;
    }
    fuse_req* request = std::exchange(slot.request, nullptr);
    if (status == IoStatus::ok && slot.operation == Operation::read) {
        fuse_reply_buf(request, reinterpret_cast<const char*>(slot.buffer), slot.length);
    } else if (status == IoStatus::ok && slot.operation == Operation::write) {
        fuse_reply_write(request, slot.length);
    } else {
        fuse_reply_err(request, mpio::to_errno(status));
    }
    if (free_slots_.empty()) {
        watch();
    }
    free_slots_.push_front(slot);
}

}  // namespace twinpath::exports
