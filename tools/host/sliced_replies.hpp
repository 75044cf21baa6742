#pragma once

#include <deque>

#include "tools/host/control.hpp"

namespace twinpath::host {

// Appends the next piece of a text, in a fraction of a millisecond. False once that was the last.
using Slicer = std::function<bool(std::string& text)>;

// For a caller that has no I/O to delay.
std::string whole_text(const Slicer& slicer);

// Writes long replies a slice at a time, with passes of the loop in between, so that I/O goes on.
// They take turns, so many queries cost the loop no more than one.
class SlicedReplies : Pinned {
public:
    explicit SlicedReplies(Scheduler& scheduler) : next_slice_(scheduler, [this] { write(); }) {}

    // A reply of one slice is sent inside this call, unless others are ahead of it.
    void send(Slicer slicer, ControlServer::Reply reply);
    // Those under way are never answered.
    void abandon() {
        drafts_.clear();
        next_slice_.cancel();
    }

private:
    struct Draft {
        Slicer slicer;
        ControlServer::Reply reply;
        std::string text;
    };

    void write();

    std::deque<Draft> drafts_;
    Timer next_slice_;
};

}  // namespace twinpath::host
