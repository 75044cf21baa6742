#include "twinpath/blocking_disk.hpp"

#include <condition_variable>
#include <thread>

#include "transport/io/mailbox.hpp"

namespace twinpath {
namespace {

// A value that one thread waits for and another supplies. The waiter may then destroy it at once.
template <typename T>
class Answer {
public:
    void give(T value) {
        const std::scoped_lock lock(mutex_);
        value_ = std::move(value);
        given_.notify_one();
    }

    T take() {
        std::unique_lock lock(mutex_);
        given_.wait(lock, [this] { return value_.has_value(); });
        return *std::move(value_);
    }

private:
    std::mutex mutex_;
    std::condition_variable given_;
    std::optional<T> value_;
};

struct AwaitedRequest final : Request {
    void on_complete(IoStatus result) override { status.give(result); }

    Answer<IoStatus> status;
};

Result<void> as_result(IoStatus status) {
    switch (status) {
        case IoStatus::ok:
            return {};
        case IoStatus::invalid_request:
            return Error{
                Errc::invalid_argument,
                "the request is not in whole blocks within the disk, or is a trim that the "
                "disk cannot do; see geometry()"};
        case IoStatus::read_only:
            return Error{Errc::permission_denied, "the disk is read-only"};
        case IoStatus::no_space:
            return Error{Errc::exhausted, "the target is out of space; free some there"};
        case IoStatus::reservation_conflict:
            return Error{Errc::in_use, "another host has reserved the disk; wait for its release"};
        case IoStatus::no_path:
            return Error{Errc::unreachable, "no path came back in time; see status_json()"};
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
        if (mailbox_ != nullptr) {
            mailbox_->post([this] { is_stopping_ = true; });
            posted_stop_.give(true);
        }
        if (thread_.joinable()) {
            thread_.join();
        }
    }

    Result<void> start(const DiskOptions& options) {
        thread_ = std::thread([this, options] {
            if (Result<void> served = serve(options); !served) {
                started_.give(std::move(served));
            }
        });
        return started_.take();
    }

    template <typename T>
    T ask(const std::function<T(const Disk&)>& question) {
        Answer<T> answer;
        mailbox_->post([&] { answer.give(question(*disk_)); });
        return answer.take();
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
        mailbox_->post([&] { disk_->submit(request); });
        return as_result(request.status.take());
    }

private:
    Result<void> serve(const DiskOptions& options) {
        const auto loop = EventLoop::create();
        TWINPATH_TRY(loop);
        const auto mailbox = Mailbox::create(**loop);
        TWINPATH_TRY(mailbox);
        const auto disk = Disk::open(**loop, options);
        TWINPATH_TRY(disk);
        mailbox_ = mailbox->get();
        disk_ = disk->get();
        started_.give({});
        (*loop)->run_until([this] { return is_stopping_; });
        posted_stop_.take();  // until then post() may still be using the mailbox
        return {};
    }

    Answer<Result<void>> started_;
    Answer<bool> posted_stop_;
    Mailbox* mailbox_ = nullptr;
    Disk* disk_ = nullptr;
    bool is_stopping_ = false;
    std::thread thread_;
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
