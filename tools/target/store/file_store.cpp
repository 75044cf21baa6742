#include <fcntl.h>
#include <linux/magic.h>
#include <sys/uio.h>
#include <sys/vfs.h>

#include <cerrno>
#include <deque>
#include <limits>
#include <utility>

#include "tools/target/store/backing_file.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/events.hpp"
#include "transport/io/page_buffer.hpp"
#include "transport/io/text.hpp"

namespace twinpath::target {
namespace {

constexpr size_t kMaxTransfersInFlight = 256;
constexpr size_t kZerosSize = kMiB;

StoreResult result_of(int error_number) {
    const bool is_full = error_number == ENOSPC || error_number == EDQUOT || error_number == EFBIG;
    return is_full ? StoreResult::no_space : StoreResult::io_error;
}

bool is_transient(int result) {
    return result == -EINTR || result == -EAGAIN;
}

bool lives_in_memory(const BackingFile& file) {
    struct statfs file_system{};
    return !file.is_block_device && fstatfs(file.data.get(), &file_system) == 0 &&
           file_system.f_type == TMPFS_MAGIC;
}

// The ways to clear a range, best first. On a block device the first two issue WRITE ZEROES or
// its like, with and without leave to unmap.
enum class Clearing { punch_hole, zero_range, write_zeros };

class FileStore final : public BackingStore {
public:
    FileStore(EventLoop& loop, BackingFile file, PageBuffer zeros)
        : loop_(loop),
          file_(std::move(file)),
          is_in_memory_(lives_in_memory(file_)),
          zeros_(std::move(zeros)),
          sync_(loop, [this](int result, uint32_t) { on_synced(result); }) {}

    std::string name() const override { return file_.path; }
    Wwid wwid() const override { return file_.wwid; }
    uint64_t size() const override { return size_; }
    bool is_read_only() const override { return file_.read_only; }

    void submit(StoreRequest& request) override;
    void abandon_requests() override;
    Result<void> grow(uint64_t size) override;
    Result<void> rescan() override;

private:
    // One request in the kernel, through as many system calls as it takes.
    struct Transfer : ListHook {
        explicit Transfer(FileStore& store)
            : operation(store.loop_,
                        [this, &store](int result, uint32_t) { store.on_result(*this, result); }) {}

        StoreRequest* request = nullptr;
        uint64_t done = 0;
        std::optional<Clearing> clearing;
        IoOperation operation;
    };

    bool transfer_at_once(const StoreRequest& request) const;
    void start(Transfer& transfer, StoreRequest& request);
    void prepare(const Transfer& transfer, io_uring_sqe* sqe) const;
    void resume(Transfer& transfer);
    void on_result(Transfer& transfer, int result);
    void finish(Transfer& transfer, StoreResult result);
    void start_sync();
    void on_synced(int result);
    void record_sync_failure(int error_number);

    EventLoop& loop_;
    BackingFile file_;
    bool is_in_memory_;
    uint64_t size_ = 0;
    PageBuffer zeros_;
    // After a failed sync the kernel has dropped the dirty pages, and the next one would succeed.
    StoreResult sync_result_ = StoreResult::ok;

    IntrusiveList<StoreRequest> waiting_;
    IntrusiveList<Transfer> idle_transfers_;
    std::deque<Transfer> transfers_;

    // One sync runs at a time, for all the flushes that came before it began.
    IntrusiveList<StoreRequest> flushes_in_sync_;
    IntrusiveList<StoreRequest> flushes_waiting_;
    IoOperation sync_;
};

void FileStore::submit(StoreRequest& request) {
    if (request.operation == StoreOperation::flush) {
        flushes_waiting_.push_back(request);
        start_sync();
    } else if (transfer_at_once(request)) {
        request.on_store_done(StoreResult::ok);
    } else if (!idle_transfers_.empty()) {
        start(take_front(idle_transfers_), request);
    } else if (transfers_.size() < kMaxTransfersInFlight) {
        start(transfers_.emplace_back(*this), request);
    } else {
        waiting_.push_back(request);
    }
}

// io_uring hands every request for a file in memory to a worker thread, which costs several times
// the copy. One that falls short here is done again in the usual way, which finds out why.
bool FileStore::transfer_at_once(const StoreRequest& request) const {
    const bool is_read = request.operation == StoreOperation::read;
    const bool has_data = is_read || request.operation == StoreOperation::write;
    if (!is_in_memory_ || request.durable || !has_data) {
        return false;
    }
    const int fd = file_.data.get();
    const auto offset = static_cast<off_t>(request.offset);
    const ssize_t moved = is_read ? pread(fd, request.data.data(), request.length, offset)
                                  : pwrite(fd, request.data.data(), request.length, offset);
    return std::cmp_equal(moved, request.length);
}

void FileStore::start(Transfer& transfer, StoreRequest& request) {
    transfer.request = &request;
    transfer.done = 0;
    transfer.clearing.reset();
    if (request.operation == StoreOperation::discard) {
        transfer.clearing = Clearing::punch_hole;
    } else if (request.operation == StoreOperation::zero) {
        transfer.clearing = Clearing::zero_range;
    }
    resume(transfer);
}

void FileStore::resume(Transfer& transfer) {
    transfer.operation.start([&](io_uring_sqe* sqe) { prepare(transfer, sqe); });
}

void FileStore::prepare(const Transfer& transfer, io_uring_sqe* sqe) const {
    const StoreRequest& request = *transfer.request;
    const int fd = file_.data.get();
    const uint64_t offset = request.offset + transfer.done;
    const uint64_t left = request.length - transfer.done;
    if (transfer.clearing == Clearing::write_zeros) {
        const auto length = static_cast<unsigned>(std::min(left, kZerosSize));
        io_uring_prep_write(sqe, fd, zeros_.bytes().data(), length, offset);
    } else if (transfer.clearing) {
        const int mode =
            transfer.clearing == Clearing::punch_hole ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE;
        io_uring_prep_fallocate(sqe, fd, mode | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                                static_cast<off_t>(left));
    } else if (request.operation == StoreOperation::read) {
        io_uring_prep_read(sqe, fd, request.data.data() + transfer.done,
                           static_cast<unsigned>(left), offset);
    } else {
        io_uring_prep_write(sqe, fd, request.data.data() + transfer.done,
                            static_cast<unsigned>(left), offset);
        sqe->rw_flags = request.durable ? RWF_DSYNC : 0;
    }
}

void FileStore::on_result(Transfer& transfer, int result) {
    const StoreRequest& request = *transfer.request;
    const bool was_fallocate = transfer.clearing && transfer.clearing != Clearing::write_zeros;
    if (was_fallocate && (result == -EOPNOTSUPP || result == -EINVAL)) {
        transfer.clearing = transfer.clearing == Clearing::punch_hole ? Clearing::zero_range
                                                                      : Clearing::write_zeros;
    } else if (result > 0) {
        transfer.done += result;
    } else if (result == 0 && was_fallocate) {
        transfer.done = request.length;
    } else if (!is_transient(result)) {
        // Nothing transferred means that somebody has cut the file short.
        const int cause = result == 0 ? EIO : -result;
        if (request.durable && result_of(cause) == StoreResult::io_error) {
            record_sync_failure(cause);
        }
        finish(transfer, result_of(cause));
        return;
    }
    if (transfer.done < request.length) {
        resume(transfer);
    } else {
        finish(transfer, request.durable ? sync_result_ : StoreResult::ok);
    }
}

void FileStore::finish(Transfer& transfer, StoreResult result) {
    StoreRequest& request = *transfer.request;
    if (waiting_.empty()) {
        idle_transfers_.push_front(transfer);
    } else {
        start(transfer, take_front(waiting_));
    }
    request.on_store_done(result);
}

void FileStore::start_sync() {
    if (sync_.pending() || flushes_waiting_.empty()) {
        return;
    }
    flushes_in_sync_.splice(flushes_in_sync_.end(), flushes_waiting_);
    sync_.start([this](io_uring_sqe* sqe) {
        io_uring_prep_fsync(sqe, file_.flushes.get(), IORING_FSYNC_DATASYNC);
    });
}

void FileStore::on_synced(int result) {
    if (result < 0) {
        record_sync_failure(-result);
    }
    IntrusiveList<StoreRequest> finished;
    finished.swap(flushes_in_sync_);
    start_sync();
    while (!finished.empty()) {
        take_front(finished).on_store_done(sync_result_);
    }
}

void FileStore::record_sync_failure(int error_number) {
    if (sync_result_ != StoreResult::ok) {
        return;
    }
    sync_result_ = result_of(error_number);
    const Error error = system_error(
        error_number, "cannot sync " + quoted_text(file_.path),
        "writes may be lost, so every flush fails until the storage is mended and served again");
    events::record(events::Kind::store_failed, {}, error.message);
}

void FileStore::abandon_requests() {
    waiting_.clear();
    flushes_waiting_.clear();
    // A sync in flight touches no request, and runs on so that its error is not lost.
    flushes_in_sync_.clear();
    transfers_.clear();
}

Result<void> FileStore::grow(uint64_t size) {
    TWINPATH_TRY(rescan());
    if (size <= size_) {
        return {};
    }
    const std::string action = "cannot grow " + quoted_text(file_.path);
    if (file_.is_block_device || file_.read_only) {
        return Error{Errc::unsupported,
                     action + ", a block device or read-only; grow it by other means, then rescan"};
    }
    const auto length = std::min<uint64_t>(size, std::numeric_limits<off_t>::max());
    if (ftruncate(file_.data.get(), static_cast<off_t>(length)) != 0) {
        const int cause = errno;
        return system_error(cause, action, "ask for a smaller size");
    }
    if (fdatasync(file_.data.get()) != 0) {
        const int cause = errno;
        record_sync_failure(cause);
        return system_error(cause, action, "check its storage");
    }
    return rescan();
}

Result<void> FileStore::rescan() {
    const Result<uint64_t> size = file_.measure();
    TWINPATH_TRY(size);
    size_ = *size;
    return {};
}

}  // namespace

Result<std::shared_ptr<BackingStore>> open_file_store(EventLoop& loop, const std::string& path,
                                                      const FileStoreOptions& options) {
    auto file = BackingFile::open(path, options);
    TWINPATH_TRY(file);
    auto zeros = PageBuffer::allocate(kZerosSize);
    TWINPATH_TRY(zeros);
    auto store = std::make_shared<FileStore>(loop, *std::move(file), *std::move(zeros));
    TWINPATH_TRY(store->rescan());
    return store;
}

}  // namespace twinpath::target
