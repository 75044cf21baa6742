#pragma once

#include <string>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"

namespace twinpath::exports {

// A second, nameless mount of a file system. While it lasts, unmounting the first needs no I/O and
// can be undone. Destroying it then is the real unmount, which blocks on the disk.
class HeldMount {
public:
    // Refuses a mount that is busy.
    static Result<HeldMount> hold(const std::string& directory);

    // Empty, with errno set, if the file system has shut down.
    FileDescriptor open_root() const;
    // For mount(2), to mount it as it was.
    unsigned long flags() const { return flags_; }

    // Takes it off its directory, unless it has become busy.
    Result<void> hide();
    // Does nothing unless it is hidden.
    Result<void> put_back();

private:
    HeldMount(std::string directory, FileDescriptor copy, unsigned long flags);

    std::string directory_;
    FileDescriptor copy_;
    unsigned long flags_;
    bool is_hidden_ = false;
};

}  // namespace twinpath::exports
