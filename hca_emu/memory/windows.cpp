#include "hca_emu/memory/windows.hpp"

#include <fmt/core.h>

namespace twinpath::emu {
namespace {

constexpr uint32_t kWindowMark = 0x00ff0000;
constexpr unsigned kWindowIdBits = 16;

// The consumer's byte starts from the slot's generation, so that a freed key does not come back.
uint32_t first_window_key(uint64_t id) {
    return static_cast<uint32_t>((id & 0xff00) << 16 | kWindowMark | (id & 0xff) << 8 |
                                 (id >> kWindowIdBits & 0xff));
}

uint64_t window_id_of(uint32_t key) {
    return (key >> 16 & 0xff00) | (key >> 8 & 0xff);
}

}  // namespace

bool WindowTable::is_window_key(uint32_t key) {
    return (key & kWindowMark) == kWindowMark;
}

Result<verbs::MemoryRegion> WindowTable::add(DomainId domain, verbs::WindowType type) {
    const std::optional<uint64_t> id = windows_.insert({domain, type});
    if (!id) {
        return Error{Errc::exhausted,
                     fmt::format("the HCA has {} memory windows; release some first", kCapacity)};
    }
    const uint32_t key = windows_.find(*id)->key = first_window_key(*id);
    return verbs::MemoryRegion(*this, *id, {.remote_key = verbs::RKey{key}});
}

void WindowTable::revoke(uint64_t handle) {
    if (windows_.find(handle) != nullptr) {
        windows_.erase(handle);
    }
}

void WindowTable::revoke_all(DomainId domain) {
    windows_.for_each([&](uint64_t id, const Window& window) {
        if (window.domain == domain) {
            windows_.erase(id);
        }
    });
}

WindowTable::Window* WindowTable::find(DomainId domain, uint32_t key) {
    Window* window = is_window_key(key) ? windows_.find(window_id_of(key), kWindowIdBits) : nullptr;
    return window != nullptr && window->domain == domain ? window : nullptr;
}

bool WindowTable::any_is_bound_to(uint64_t region) const {
    bool is_bound = false;
    windows_.for_each([&](uint64_t, const Window& window) {
        is_bound |= window.binding && window.binding->region == region;
    });
    return is_bound;
}

}  // namespace twinpath::emu
