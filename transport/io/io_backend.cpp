#include "transport/io/io_backend.hpp"

#include <cstdlib>

#include "transport/io/epoll_backend.hpp"
#include "transport/io/text.hpp"
#include "transport/io/uring_backend.hpp"

namespace twinpath {
namespace {

constexpr size_t kUsualMostResults = 4096;

// Empty if the choice is left to us.
Result<std::optional<IoBackendKind>> forced_backend() {
    const char* variable = std::getenv("TWINPATH_IO");
    const std::string_view setting = variable != nullptr ? variable : "";
    if (setting.empty() || setting == "auto") {
        return std::optional<IoBackendKind>();
    }
    for (const IoBackendKind kind : {IoBackendKind::io_uring, IoBackendKind::epoll}) {
        if (setting == name_of(kind)) {
            return std::optional(kind);
        }
    }
    return Error{Errc::invalid_argument, "the variable TWINPATH_IO is " + quoted_text(setting) +
                                             "; set it to auto, io_uring or epoll"};
}

}  // namespace

std::string_view name_of(IoBackendKind kind) {
    return kind == IoBackendKind::io_uring ? "io_uring" : "epoll";
}

Result<std::unique_ptr<IoBackend>> IoBackend::open() {
    const Result<std::optional<IoBackendKind>> forced = forced_backend();
    TWINPATH_TRY(forced);
    std::string why_not_io_uring = kAskedForEpoll;
    if (*forced != IoBackendKind::epoll) {
        Result<std::unique_ptr<UringBackend>> uring = UringBackend::open();
        if (uring) {
            return *std::move(uring);
        }
        why_not_io_uring = uring.error().message;
        if (*forced) {
            return Error{Errc::unsupported,
                         why_not_io_uring +
                             "; unset TWINPATH_IO to run on epoll. io_uring needs Linux 6.1 or "
                             "later with the sysctl kernel.io_uring_disabled at 0, and a "
                             "container must allow its system calls"};
        }
    }
    std::unique_ptr<IoBackend> epoll;
    TWINPATH_ASSIGN(epoll, EpollBackend::open());
    epoll->why_not_io_uring_ = std::move(why_not_io_uring);
    return epoll;
}

IoBackend::IoBackend() {
    results_.reserve(kUsualMostResults);
}

void IoBackend::complete(const Completion& completion) {
    if (completion.is_last) {
        completion.operation->stage_ = IoOperation::Stage::ended;
    }
    results_.push_back(completion);
}

bool IoBackend::deliver_results() {
    // By index: a handler that cancels an operation can append to the list.
    size_t next = 0;
    while (next < results_.size()) {
        const Completion completion = results_[next++];
        if (IoOperation* operation = completion.operation) {
            if (completion.is_last) {
                operation->stage_ = IoOperation::Stage::idle;
            }
            operation->filled_buffer_ = completion.filled_buffer;
            operation->handler_(completion.result);
        }
    }
    results_.clear();
    return next > 0;
}

void IoBackend::forget_results_of(const IoOperation& operation) {
    for (Completion& completion : results_) {
        if (completion.operation == &operation) {
            completion.operation = nullptr;
        }
    }
}

}  // namespace twinpath
