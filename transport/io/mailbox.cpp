#include "transport/io/mailbox.hpp"

namespace twinpath {

Result<std::unique_ptr<Mailbox>> Mailbox::create(EventLoop& loop) {
    Result<Doorbell> doorbell = Doorbell::create();
    TWINPATH_TRY(doorbell);
    return std::unique_ptr<Mailbox>(new Mailbox(loop, *std::move(doorbell)));
}

Mailbox::Mailbox(EventLoop& loop, Doorbell doorbell)
    : doorbell_(std::move(doorbell)), watcher_(loop, doorbell_.fd(), [this] { deliver(); }) {}

void Mailbox::post(std::function<void()> message) {
    const std::scoped_lock lock(mutex_);
    messages_.push_back(std::move(message));
    doorbell_.ring();
}

void Mailbox::deliver() {
    std::vector<std::function<void()>> messages;
    {
        const std::scoped_lock lock(mutex_);
        doorbell_.silence();
        messages.swap(messages_);
    }
    for (const auto& message : messages) {
        message();
    }
}

}  // namespace twinpath
