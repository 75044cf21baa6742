#pragma once

#include <termios.h>

#include <csignal>
#include <functional>
#include <optional>

#include "tools/monitor/lines.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/pinned.hpp"
#include "transport/io/time.hpp"

namespace twinpath::monitor {

// Whether standard output is a pipe or a terminal that has been closed.
bool reader_has_gone();

// The whole terminal, which is given back as it was.
class Screen : Pinned {
public:
    using Draw = std::function<Lines(size_t rows)>;

    static bool is_available();

    Screen();
    ~Screen();

    // Draws again whenever the size changes. Returns false if the user wants to leave.
    bool show_for(Duration duration, const Draw& draw);

private:
    void enter();
    void leave();
    bool handle_signal();

    sigset_t earlier_mask_{};
    FileDescriptor signals_;
    std::optional<termios> earlier_mode_;  // none if the keys do not come from a terminal
};

}  // namespace twinpath::monitor
