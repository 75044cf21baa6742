#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <string>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {

// Takes what another program prints, for an error of ours.
class CapturedOutput {
public:
    int fd() const { return file_.get(); }

    std::string in_one_line() const {
        std::string text(kMaxSize, '\0');
        text.resize(std::max<ssize_t>(pread(fd(), text.data(), text.size(), 0), 0));
        text = text.substr(0, text.find("Usage:"));
        std::ranges::replace(text, '\n', ' ');
        text.erase(text.find_last_not_of(" .") + 1);
        return printable(text);
    }

private:
    static constexpr size_t kMaxSize = 512;

    FileDescriptor file_{memfd_create("output", MFD_CLOEXEC)};
};

}  // namespace twinpath::exports
