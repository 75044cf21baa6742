#pragma once

#include <memory>
#include <string>
#include <vector>

#include "transport/io/io_operation.hpp"

namespace twinpath {

enum class IoBackendKind { io_uring, epoll };

// As the variable TWINPATH_IO and the status spell it.
std::string_view name_of(IoBackendKind kind);

// How a loop's operations reach the kernel, and their results come back.
class IoBackend : Pinned {
public:
    static constexpr const char* kAskedForEpoll = "TWINPATH_IO asks for epoll";

    // The one that TWINPATH_IO names, or else io_uring if it works, or else epoll.
    static Result<std::unique_ptr<IoBackend>> open();
    virtual ~IoBackend() = default;

    virtual IoBackendKind kind() const = 0;
    // Empty if it is io_uring.
    const std::string& why_not_io_uring() const { return why_not_io_uring_; }

    // Hands the kernel what has been started.
    virtual void submit() = 0;
    // Also takes the results that there are.
    virtual void exchange() = 0;
    // Also waits for the first, for ever if there is no limit. It may return early.
    virtual void wait(std::optional<Duration> limit) = 0;
    // For a loop that spins: whether an exchange looks worthwhile.
    virtual bool peek() = 0;

    // Makes no system call.
    virtual bool has_results() const { return !results_.empty(); }
    // Calls the handlers, and returns whether there was any.
    virtual bool deliver_results();

protected:
    struct Completion {
        IoOperation* operation;  // null once the operation is cancelled
        int result;
        bool is_last = true;
        std::optional<uint16_t> filled_buffer = std::nullopt;
    };

    IoBackend();

    void complete(const Completion& completion);
    static bool is_under_way(const IoOperation& operation) {
        return operation.stage_ == IoOperation::Stage::under_way;
    }

private:
    friend class IoOperation;

    virtual void start(IoOperation& operation) = 0;
    // These two get only operations that are under way. The second returns once it is complete.
    virtual void interrupt(IoOperation& operation) = 0;
    virtual void withdraw(IoOperation& operation) = 0;

    void forget_results_of(const IoOperation& operation);

    std::vector<Completion> results_;
    std::string why_not_io_uring_;
};

}  // namespace twinpath
