#include "twinpath/blocking_disk.hpp"

#include <condition_variable>

#include "transport/io/loop_thread.hpp"

namespace twinpath {
namespace {

class AwaitedRequest final : public Request {
public:
    // Under the lock, since the waiter may destroy the request at once.
    void on_complete(IoStatus status) override {
        const std::scoped_lock lock(mutex_);
        status_ = status;
        completed_.notify_one();
    }

    IoStatus wait() {
        std::unique_lock lock(mutex_);
        completed_.wait(lock, [this] { return status_.has_value(); });
        return *status_;
    }

private:
    std::mutex mutex_;
    std::condition_variable completed_;
    std::optional<IoStatus> status_;
};

Result<void> as_result(IoStatus status) {
    switch (status) {
        case IoStatus::ok:
            return {};
        case IoStatus::invalid_request:
            return Error{Errc::invalid_argument,
                         "the request is not in whole blocks within the disk; see geometry()"};
        case IoStatus::read_only:
            return Error{Errc::permission_denied, "the disk is read-only"};
        case IoStatus::no_space:
            return Error{Errc::exhausted, "the target is out of space; free some there"};
        case IoStatus::reservation_conflict:
            return Error{Errc::in_use, "another host has reserved the disk; wait for its release"};
        case IoStatus::no_path:
            return Error{Errc::unreachable, "no path came back in time; see status_json()"};
        case IoStatus::unsupported:
            return Error{Errc::unsupported, "the disk cannot deallocate blocks; see geometry()"};
        case IoStatus::device_error:
        case IoStatus::shut_down:
            break;
    }
    return Error{Errc::io_error, "the disk failed the request; see status_json()"};
}

}  // namespace

// Keeps the loop running between calls, as keep-alives and reconnects need.
class BlockingDisk::Worker : Pinned {
public:
    ~Worker() {
        if (disk_) {
            thread_->call([this](EventLoop&) { disk_.reset(); });
        }
    }

    Result<void> start(const DiskOptions& options) {
        TWINPATH_ASSIGN(thread_, LoopThread::start("twinpath"));
        Result<std::unique_ptr<Disk>> opened = nullptr;
        thread_->call([&](EventLoop& loop) { opened = Disk::open(loop, options); });
        TWINPATH_ASSIGN(disk_, opened);
        return {};
    }

    template <typename T>
    T ask(const std::function<T(const Disk&)>& question) {
        T answer;
        thread_->call([&](EventLoop&) { answer = question(*disk_); });
        return answer;
    }

    Result<void> run(Operation operation, uint64_t offset, uint64_t length, std::byte* buffer) {
        if (length == 0 && operation != Operation::flush) {
            return {};
        }
        AwaitedRequest request;
        request.operation = operation;
        request.offset = offset;
        request.length = length;
        request.buffer = buffer;
        thread_->post([&] { disk_->submit(request); });
        return as_result(request.wait());
    }

private:
    std::unique_ptr<LoopThread> thread_;
    std::unique_ptr<Disk> disk_;
};

Result<std::unique_ptr<BlockingDisk>> BlockingDisk::open(const DiskOptions& options) {
    std::unique_ptr<BlockingDisk> disk(new BlockingDisk);
    TWINPATH_TRY(disk->worker_->start(options));
    return disk;
}

BlockingDisk::BlockingDisk() : worker_(std::make_unique<Worker>()) {}

BlockingDisk::~BlockingDisk() = default;

std::string BlockingDisk::wwid() const {
    return worker_->ask<std::string>(&Disk::wwid);
}

Geometry BlockingDisk::geometry() const {
    return worker_->ask<Geometry>(&Disk::geometry);
}

std::string BlockingDisk::status_json() const {
    return worker_->ask<std::string>(&Disk::status_json);
}

Result<void> BlockingDisk::read(uint64_t offset, std::span<std::byte> buffer) {
    return worker_->run(Operation::read, offset, buffer.size(), buffer.data());
}

Result<void> BlockingDisk::write(uint64_t offset, std::span<const std::byte> data) {
    return worker_->run(Operation::write, offset, data.size(), const_cast<std::byte*>(data.data()));
}

Result<void> BlockingDisk::write_zeroes(uint64_t offset, uint64_t length) {
    return worker_->run(Operation::write_zeroes, offset, length, nullptr);
}

Result<void> BlockingDisk::trim(uint64_t offset, uint64_t length) {
    return worker_->run(Operation::trim, offset, length, nullptr);
}

Result<void> BlockingDisk::flush() {
    return worker_->run(Operation::flush, 0, 0, nullptr);
}

}  // namespace twinpath
