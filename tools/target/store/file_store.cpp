#include "tools/target/file_store.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/uio.h>
#include <sys/vfs.h>

#include <cerrno>
#include <deque>
#include <limits>
#include <utility>

#include "tools/target/event_kinds.hpp"
#include "tools/target/store/cut_watch.hpp"
#include "tools/target/store/device_discards.hpp"
#include "tools/target/store/hole_search.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/page_buffer.hpp"
#include "transport/io/text.hpp"

namespace twinpath::target {
namespace {

constexpr size_t kMaxTransfersInFlight = 256;
constexpr size_t kZerosSize = kMiB;
constexpr Duration kLongestHealthyPause = 20ms;
constexpr Duration kPauseBetweenEvents = 10s;

StoreResult result_of(int error_number) {
    const bool is_full = error_number == ENOSPC || error_number == EDQUOT || error_number == EFBIG;
    return is_full ? StoreResult::no_space : StoreResult::io_error;
}

bool is_transient(int result) {
    return result == -EINTR || result == -EAGAIN;
}

enum class Home { memory, disk, server };

Home home_of(const BackingFile& file) {
    struct statfs file_system{};
    if (file.is_block_device || fstatfs(file.data.get(), &file_system) != 0) {
        return Home::disk;
    }
    switch (file_system.f_type) {
        case TMPFS_MAGIC:
            return Home::memory;
        case EXT4_SUPER_MAGIC:
        case XFS_SUPER_MAGIC:
        case BTRFS_SUPER_MAGIC:
        case OVERLAYFS_SUPER_MAGIC:
            return Home::disk;
        default:
            return Home::server;
    }
}

io::Caching caching_of(const BackingFile& file) {
    const bool is_direct = (fcntl(file.data.get(), F_GETFL) & O_DIRECT) != 0;
    return is_direct ? io::Caching::direct : io::Caching::cached;
}

ByteRange range_of(const StoreRequest& request) {
    return {request.offset, request.offset + request.length};
}

// A discard has only the first way. Zeroing tries the other two.
enum class Clearing { punch_hole, zero_range, write_zeros };

class FileStore final : public BackingStore {
public:
    FileStore(EventLoop& loop, events::Sink& events, BackingFile file, StoreHistory history,
              PageBuffer zeros)
        : loop_(loop),
          events_(events),
          file_(std::move(file)),
          home_(home_of(file_)),
          caching_(caching_of(file_)),
          unmapping_(probe_unmapping(file_)),
          history_(std::move(history)),
          cuts_(file_, history_.lost),
          inspect_after_writes_(
              loop, [this] { inspect(); }, Deferred::Order::late),
          zeros_(std::move(zeros)),
          discards_(loop,
                    [this](StoreRequest& discard) { return plan_device_discard(file_, discard); }),
          hole_searches_(loop,
                         [this](StoreRequest& map) {
                             return plan_hole_search(file_, map,
                                                     [this, &map] { complete_map(map); });
                         }),
          sync_(loop, [this](int result) { on_synced(result); }) {}

    std::string name() const override { return file_.path; }
    Wwid wwid() const override { return file_.wwid; }
    uint64_t size() const override { return size_; }
    bool is_read_only() const override { return file_.read_only; }
    Unmapping unmapping() const override { return unmapping_; }

    void submit(StoreRequest& request) override;
    void abandon_requests() override;
    Result<void> grow(uint64_t size) override;
    Result<void> rescan() override;
    void inspect() override;

private:
    // One request in the kernel, through as many system calls as it takes.
    struct Transfer : ListHook {
        explicit Transfer(FileStore& store)
            : operation(store.loop_,
                        [this, &store](int result) { store.on_result(*this, result); }) {}

        StoreRequest* request = nullptr;
        uint64_t done = 0;
        uint64_t cuts_seen = 0;  // when it started
        std::optional<Clearing> clearing;
        IoOperation operation;
    };

    bool transfer_at_once(const StoreRequest& request) const;
    bool may_block_a_read() const;
    void start(Transfer& transfer, StoreRequest& request);
    io::Request next_step(const Transfer& transfer) const;
    void resume(Transfer& transfer);
    void on_result(Transfer& transfer, int result);
    void finish(Transfer& transfer, StoreResult result);
    void complete(StoreRequest& request, StoreResult result, uint64_t cuts_seen);
    void start_map(StoreRequest& map);
    void complete_map(StoreRequest& map);
    void inspect_once_a_pass();
    bool has_been_cut();
    bool reads_lost_blocks(const StoreRequest& request) const;
    void save_history();
    void report_failure(const StoreRequest& request, int error_number);
    void start_sync();
    void on_synced(int result);
    void record_sync_failure(int error_number);

    EventLoop& loop_;
    events::Sink& events_;
    BackingFile file_;
    Home home_;
    io::Caching caching_;
    Unmapping unmapping_;
    uint64_t size_ = 0;
    StoreHistory history_;
    CutWatch cuts_;
    // So that a later cut is not taken for one that those writes have covered up.
    Deferred inspect_after_writes_;
    uint64_t cuts_seen_ = 0;
    bool has_unsaved_history_ = false;
    std::optional<Instant> inspected_at_;
    std::map<StoreResult, Instant> quiet_until_;
    PageBuffer zeros_;
    // After a failed sync the kernel has dropped the dirty pages, and the next one would succeed.
    StoreResult sync_result_ = StoreResult::ok;

    size_t transfers_in_kernel_ = 0;
    Instant last_progress_;
    IntrusiveList<StoreRequest> waiting_;
    IntrusiveList<Transfer> idle_transfers_;
    std::deque<Transfer> transfers_;
    BackgroundQueue discards_;
    BackgroundQueue hole_searches_;

    // One sync runs at a time, for all the flushes that came before it began.
    IntrusiveList<StoreRequest> flushes_in_sync_;
    IntrusiveList<StoreRequest> flushes_waiting_;
    IoOperation sync_;
};

void FileStore::submit(StoreRequest& request) {
    inspect_once_a_pass();
    if (request.operation == StoreOperation::flush) {
        flushes_waiting_.push_back(request);
        start_sync();
    } else if (request.operation == StoreOperation::map) {
        start_map(request);
    } else if (request.operation == StoreOperation::discard && unmapping_ == Unmapping::nothing) {
        request.on_store_done(StoreResult::ok);
    } else if (request.operation == StoreOperation::discard && file_.is_block_device) {
        discards_.submit(request);
    } else if (reads_lost_blocks(request)) {
        request.on_store_done(StoreResult::io_error);
    } else if (transfer_at_once(request)) {
        complete(request, StoreResult::ok, cuts_seen_);
    } else if (!idle_transfers_.empty()) {
        start(take_front(idle_transfers_), request);
    } else if (transfers_.size() < kMaxTransfersInFlight) {
        start(transfers_.emplace_back(*this), request);
    } else {
        waiting_.push_back(request);
    }
}

// The loop hands a request for a file in memory to a worker thread, which costs several times
// the copy. One that falls short here is done again in the usual way, which finds out why.
bool FileStore::transfer_at_once(const StoreRequest& request) const {
    const bool is_read = request.operation == StoreOperation::read;
    const bool has_data = is_read || request.operation == StoreOperation::write;
    if (home_ != Home::memory || request.durable || !has_data) {
        return false;
    }
    const int fd = file_.data.get();
    const auto offset = static_cast<off_t>(request.offset);
    const ssize_t moved = is_read ? pread(fd, request.data.data(), request.length, offset)
                                  : pwrite(fd, request.data.data(), request.length, offset);
    return std::cmp_equal(moved, request.length);
}

// A read starts on the loop's own thread, and that waits if the store's queue is full.
bool FileStore::may_block_a_read() const {
    return home_ == Home::server || loop_.now() - last_progress_ > kLongestHealthyPause;
}

void FileStore::start(Transfer& transfer, StoreRequest& request) {
    if (transfers_in_kernel_++ == 0) {
        last_progress_ = loop_.now();
    }
    transfer.request = &request;
    transfer.done = 0;
    transfer.cuts_seen = cuts_seen_;
    transfer.clearing.reset();
    if (request.operation == StoreOperation::discard) {
        transfer.clearing = Clearing::punch_hole;
    } else if (request.operation == StoreOperation::zero) {
        transfer.clearing = Clearing::zero_range;
    }
    resume(transfer);
}

void FileStore::resume(Transfer& transfer) {
    transfer.operation.start(next_step(transfer));
}

io::Request FileStore::next_step(const Transfer& transfer) const {
    const StoreRequest& request = *transfer.request;
    const int fd = file_.data.get();
    const uint64_t offset = request.offset + transfer.done;
    const uint64_t left = request.length - transfer.done;
    if (transfer.clearing == Clearing::write_zeros) {
        return io::Write{fd, zeros_.bytes().first(std::min(left, kZerosSize)), offset, caching_};
    }
    if (transfer.clearing) {
        const int mode =
            transfer.clearing == Clearing::punch_hole ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE;
        return io::Fallocate{fd, mode | FALLOC_FL_KEEP_SIZE, offset, left};
    }
    const Bytes data = request.data.subspan(transfer.done, left);
    if (request.operation == StoreOperation::read) {
        return io::Read{fd, data, offset, caching_, may_block_a_read()};
    }
    return io::Write{fd, data, offset, caching_, request.durable};
}

void FileStore::on_result(Transfer& transfer, int result) {
    const StoreRequest& request = *transfer.request;
    const bool was_fallocate = transfer.clearing && transfer.clearing != Clearing::write_zeros;
    if (transfer.clearing == Clearing::zero_range && (result == -EOPNOTSUPP || result == -EINVAL)) {
        transfer.clearing = Clearing::write_zeros;
    } else if (result > 0) {
        transfer.done += result;
    } else if (result == 0 && was_fallocate) {
        transfer.done = request.length;
    } else if (result == 0 && request.operation == StoreOperation::read && has_been_cut()) {
        // Beyond the file's end lies only what is lost, or has been cleared since it was.
        std::ranges::fill(request.data.subspan(transfer.done), std::byte{0});
        transfer.done = request.length;
    } else if (!is_transient(result)) {
        const int cause = result == 0 ? EIO : -result;
        report_failure(request, cause);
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
    --transfers_in_kernel_;
    last_progress_ = loop_.now();
    inspect_once_a_pass();
    StoreRequest& request = *std::exchange(transfer.request, nullptr);
    const uint64_t cuts_seen = transfer.cuts_seen;
    if (waiting_.empty()) {
        idle_transfers_.push_front(transfer);
    } else {
        start(transfer, take_front(waiting_));
    }
    complete(request, result, cuts_seen);
}

void FileStore::complete(StoreRequest& request, StoreResult result, uint64_t cuts_seen) {
    // A change that was on its way when the file was cut may have gone with the rest.
    if (request.operation != StoreOperation::read && result == StoreResult::ok &&
        cuts_seen == cuts_seen_) {
        if (request.operation == StoreOperation::write) {
            cuts_.note_write(range_of(request));
            inspect_after_writes_.schedule();
        }
        has_unsaved_history_ |= cuts_.lost().remove(range_of(request));
    }
    if (request.durable && has_unsaved_history_) {
        save_history();
    }
    request.on_store_done(reads_lost_blocks(request) ? StoreResult::io_error : result);
}

void FileStore::start_map(StoreRequest& map) {
    if (unmapping_ == Unmapping::leaves_zeros) {
        hole_searches_.submit(map);
    } else {
        map.on_store_done(StoreResult::ok);
    }
}

// Lost data leaves a hole in the file. A backup must try to read it, and fail.
void FileStore::complete_map(StoreRequest& map) {
    inspect();
    std::erase_if(map.holes, [this](ByteRange hole) {
        return sync_result_ != StoreResult::ok || cuts_.lost().overlaps(hole);
    });
    map.on_store_done(StoreResult::ok);
}

bool FileStore::reads_lost_blocks(const StoreRequest& request) const {
    return request.operation == StoreOperation::read && cuts_.lost().overlaps(range_of(request));
}

void FileStore::inspect_once_a_pass() {
    if (std::exchange(inspected_at_, loop_.now()) != loop_.now()) {
        inspect();
    }
}

bool FileStore::has_been_cut() {
    inspect();
    return cuts_seen_ > 0;
}

void FileStore::inspect() {
    const std::optional<uint64_t> cut = cuts_.check([this] {
        std::vector<ByteRange> writes;
        for (const Transfer& transfer : transfers_) {
            if (transfer.request != nullptr &&
                transfer.request->operation != StoreOperation::read) {
                writes.push_back(range_of(*transfer.request));
            }
        }
        return writes;
    });
    if (!cut) {
        return;
    }
    ++cuts_seen_;
    events_.record(
        kStoreFailedEvent, {.disk = file_.wwid.as_shown()},
        fmt::format("{} was cut short while it was served; reads from byte {} on fail "
                    "until those blocks are written again, so restore them from a backup",
                    quoted_text(file_.path), *cut));
    save_history();
}

void FileStore::save_history() {
    has_unsaved_history_ = false;
    if (history_.on_change) {
        history_.on_change(size_, cuts_.lost().list(kMaxKeptLostRanges));
    }
}

void FileStore::report_failure(const StoreRequest& request, int error_number) {
    const StoreResult result = result_of(error_number);
    if (Instant& quiet_until = quiet_until_[result]; loop_.now() >= quiet_until) {
        quiet_until = loop_.now() + kPauseBetweenEvents;
        const std::string action = fmt::format(
            "cannot {} {} at byte {}", request.operation == StoreOperation::read ? "read" : "write",
            quoted_text(file_.path), request.offset);
        const Error error = system_error(error_number, action,
                                         result == StoreResult::no_space
                                             ? "the store is full, so make room or trim the disk"
                                             : "check its storage");
        events_.record(kStoreFailedEvent, {.disk = file_.wwid.as_shown()}, error.message);
    }
}

void FileStore::start_sync() {
    if (sync_.pending() || flushes_waiting_.empty()) {
        return;
    }
    flushes_in_sync_.splice(flushes_in_sync_.end(), flushes_waiting_);
    sync_.start(io::Fdatasync{file_.flushes.get()});
}

void FileStore::on_synced(int result) {
    if (result < 0) {
        record_sync_failure(-result);
    }
    if (has_unsaved_history_) {
        save_history();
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
    events_.record(kStoreFailedEvent, {.disk = file_.wwid.as_shown()}, error.message);
    if (history_.on_sync_failure) {
        history_.on_sync_failure();
    }
}

void FileStore::abandon_requests() {
    waiting_.clear();
    flushes_waiting_.clear();
    // A sync in flight touches no request, and runs on so that its error is not lost.
    flushes_in_sync_.clear();
    transfers_.clear();
    transfers_in_kernel_ = 0;
    discards_.abandon_requests();
    hole_searches_.abandon_requests();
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
    inspect();
    TWINPATH_TRY(size);
    if (*size < size_) {
        return Error{
            Errc::io_error,
            fmt::format("{} has shrunk from {} to {} bytes, which a LUN cannot; restore it",
                        quoted_text(file_.path), size_, *size)};
    }
    cuts_.set_size(*size);
    const uint64_t before = std::exchange(size_, *size);
    if (before != 0 && before != size_) {
        save_history();
    }
    return {};
}

}  // namespace

Result<std::shared_ptr<BackingStore>> make_file_store(EventLoop& loop, events::Sink& events,
                                                      BackingFile file, StoreHistory history) {
    auto zeros = PageBuffer::allocate(kZerosSize);
    TWINPATH_TRY(zeros);
    auto store = std::make_shared<FileStore>(loop, events, std::move(file), std::move(history),
                                             *std::move(zeros));
    TWINPATH_TRY(store->rescan());
    return store;
}

}  // namespace twinpath::target
