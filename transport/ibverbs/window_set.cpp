#include "transport/ibverbs/window_set.hpp"

namespace twinpath::ibverbs {
namespace {

constexpr unsigned kKeysOfAWindow = 256;

}  // namespace

bool WindowSet::make_ready() {
    if (ready_.empty() && all_.size() < most_) {
        Owned<ibv_mw> added(ibv_alloc_mw(&domain_, IBV_MW_TYPE_2));
        if (added) {
            ready_.push_back(&all_.emplace_back(Window{std::move(added), kKeysOfAWindow}));
        } else {
            most_ = all_.size();
        }
    }
    return !ready_.empty();
}

void WindowSet::start_new_round() {
    for (Window& window : all_) {
        window.keys_left = kKeysOfAWindow;
    }
    ready_.insert(ready_.end(), spent_.begin(), spent_.end());
    spent_.clear();
}

WindowSet::Window& WindowSet::take() {
    Window& window = *ready_.back();
    ready_.pop_back();
    --window.keys_left;
    return window;
}

void WindowSet::give_back(Window& window) {
    (window.keys_left > 0 ? ready_ : spent_).push_back(&window);
}

}  // namespace twinpath::ibverbs
