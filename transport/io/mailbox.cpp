#include "transport/io/mailbox.hpp"

#include <sys/eventfd.h>

#include <cerrno>

namespace twinpath {

Result<std::unique_ptr<Mailbox>> Mailbox::create(EventLoop& loop) {
    FileDescriptor doorbell(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!doorbell) {
        return system_error(errno, "cannot create an eventfd", "raise the limit on open files");
    }
    return std::unique_ptr<Mailbox>(new Mailbox(loop, std::move(doorbell)));
}

Mailbox::Mailbox(EventLoop& loop, FileDescriptor doorbell)
    : doorbell_(std::move(doorbell)), watcher_(loop, doorbell_.get(), [this] { deliver(); }) {}

void Mailbox::post(std::function<void()> message) {
    const std::scoped_lock lock(mutex_);
    messages_.push_back(std::move(message));
    eventfd_write(doorbell_.get(), 1);
}

void Mailbox::deliver() {
    std::vector<std::function<void()>> messages;
    {
        const std::scoped_lock lock(mutex_);
        eventfd_t rings = 0;
        eventfd_read(doorbell_.get(), &rings);
        messages.swap(messages_);
    }
    for (const auto& message : messages) {
        message();
    }
}

}  // namespace twinpath
