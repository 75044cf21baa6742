#pragma once

#include <unordered_map>

#include "transport/io/file_workers.hpp"
#include "transport/io/io_backend.hpp"

namespace twinpath {

// For where io_uring cannot be had. A socket's request is tried without waiting, and again
// whenever epoll reports the socket. A file's request goes to a worker thread.
class EpollBackend final : public IoBackend {
public:
    static Result<std::unique_ptr<EpollBackend>> open();

    IoBackendKind kind() const override { return IoBackendKind::epoll; }
    void submit() override;
    void exchange() override;
    void wait(std::optional<Duration> limit) override;
    bool peek() override;
    // Readable when an exchange would bring results.
    int descriptor() const { return epoll_.get(); }

private:
    // The operations that wait for one descriptor. Each registration with epoll reports once, so
    // none is ever deleted: it could not be, once its descriptor has been closed and lives on in
    // another process. Its last report is told from those of a later file by the serial number.
    struct Waiters {
        IntrusiveList<IoOperation> operations;
        uint32_t serial = 0;
    };

    EpollBackend(FileDescriptor epoll, FileDescriptor alarm, Doorbell work_done);

    void start(IoOperation& operation) override { started_.push_back(operation); }
    void interrupt(IoOperation& operation) override;
    void withdraw(IoOperation& operation) override;

    void begin(IoOperation& operation);
    void finish(IoOperation& operation, int result);
    void watch(int fd, Waiters& waiters);
    void ring_alarm_within(Duration limit);
    void gather(int timeout = 0);
    void on_ready(int fd, uint32_t serial, uint32_t events);

    FileDescriptor epoll_;
    FileDescriptor alarm_;
    std::optional<std::chrono::steady_clock::time_point> alarm_at_;
    IntrusiveList<IoOperation> started_;
    std::unordered_map<int, Waiters> waiters_;
    bool has_just_gathered_ = false;
    FileWorkers workers_;
};

}  // namespace twinpath
