#pragma once

#include <sys/eventfd.h>

#include <cerrno>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"

namespace twinpath {

// A descriptor that is readable from ring() until silence(). Any thread may ring it.
class Doorbell {
public:
    Doorbell() = default;

    static Result<Doorbell> create() {
        Doorbell doorbell;
        doorbell.event_ = FileDescriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
        if (!doorbell.event_) {
            return system_error(errno, "cannot create an eventfd", "raise the limit on open files");
        }
        return doorbell;
    }

    int fd() const { return event_.get(); }
    void ring() const { eventfd_write(fd(), 1); }

    void silence() const {
        eventfd_t rings = 0;
        eventfd_read(fd(), &rings);
    }

private:
    FileDescriptor event_;
};

}  // namespace twinpath
