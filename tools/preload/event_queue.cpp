#include "tools/preload/event_queue.hpp"

#include <sys/eventfd.h>
#include <sys/uio.h>

namespace twinpath::preload {

Result<EventTokens> EventTokens::create() {
    EventTokens tokens;
    tokens.counter_ = FileDescriptor(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE));
    if (!tokens.counter_) {
        return system_error(errno, "cannot create an eventfd", "raise the limit on open files");
    }
    return tokens;
}

void EventTokens::add() const {
    eventfd_write(descriptor(), 1);
}

void EventTokens::withdraw() const {
    eventfd_t token = 0;
    const iovec buffer{&token, sizeof(token)};
    preadv2(descriptor(), &buffer, 1, -1, RWF_NOWAIT);
}

bool EventTokens::await() const {
    eventfd_t token = 0;
    return read(descriptor(), &token, sizeof(token)) == sizeof(token);
}

void TakenEvents::acknowledge(Process& process, unsigned count) {
    as_number(process.call([&]() -> Result<void> {
        count_ -= std::min<uint64_t>(count, count_);
        process.shared_loop().wake_waiters();
        return {};
    }));
}

}  // namespace twinpath::preload
