#include "transport/io/io_operation.hpp"

#include "transport/io/event_loop.hpp"

namespace twinpath {

IoOperation::IoOperation(EventLoop& loop, Handler handler)
    : backend_(SystemLoop::of(loop).backend()), handler_(std::move(handler)) {}

void IoOperation::start(const io::Request& request) {
    assert(!pending());
    request_ = request;
    stage_ = Stage::under_way;
    backend_.start(*this);
}

void IoOperation::interrupt() {
    if (stage_ == Stage::under_way) {
        backend_.interrupt(*this);
    }
}

void IoOperation::cancel() {
    if (stage_ == Stage::under_way) {
        backend_.withdraw(*this);
    }
    if (pending()) {
        backend_.forget_results_of(*this);
        stage_ = Stage::idle;
    }
}

}  // namespace twinpath
