#pragma once

#include <deque>
#include <vector>

#include "transport/ibverbs/library.hpp"
#include "transport/io/pinned.hpp"

namespace twinpath::ibverbs {

// Memory windows of type 2. Only the lowest byte of a window's key can change, so each has 256
// keys. Within one round, no key is given out twice.
class WindowSet : Pinned {
public:
    struct Window {
        Owned<ibv_mw> kernel;
        unsigned keys_left = 0;  // in this round
    };

    WindowSet(ibv_pd& domain, size_t most) : domain_(domain), most_(most) {}

    // Whether take() can be called. It adds a window if it has to.
    bool make_ready();
    // If it cannot, whether that is for lack of keys.
    bool has_spent_windows() const { return !spent_.empty(); }
    // Earlier keys come up again from now on.
    void start_new_round();

    // It uses up one key of the window.
    Window& take();
    // Its key has been invalidated.
    void give_back(Window& window);

private:
    ibv_pd& domain_;
    size_t most_;
    std::deque<Window> all_;
    std::vector<Window*> ready_;
    std::vector<Window*> spent_;
};

}  // namespace twinpath::ibverbs
