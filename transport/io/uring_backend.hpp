#pragma once

#include <liburing.h>

#include "transport/io/io_backend.hpp"

namespace twinpath {

class UringBackend final : public IoBackend {
public:
    // The error names no next step, as that depends on who asks.
    static Result<std::unique_ptr<UringBackend>> open();
    ~UringBackend() override;

    // For registering buffers.
    io_uring& ring() { return ring_; }

    IoBackendKind kind() const override { return IoBackendKind::io_uring; }
    void submit() override { io_uring_submit(&ring_); }
    void exchange() override;
    void wait(std::optional<Duration> limit) override;
    bool peek() override;
    bool has_results() const override;
    bool deliver_results() override;

private:
    UringBackend() = default;

    void start(IoOperation& operation) override;
    void interrupt(IoOperation& operation) override;
    void withdraw(IoOperation& operation) override;

    int set_up();
    io_uring_sqe* next_entry();
    void reap();

    io_uring ring_{};
    bool is_open_ = false;
};

}  // namespace twinpath
