#include "transport/verbs/memory_region.hpp"

#include <utility>

namespace twinpath::verbs {

MemoryRegion::MemoryRegion(MemoryRegion&& other) noexcept
    : owner_(std::exchange(other.owner_, nullptr)),
      handle_(other.handle_),
      description_(other.description_) {}

MemoryRegion& MemoryRegion::operator=(MemoryRegion&& other) noexcept {
    if (this != &other) {
        reset();
        owner_ = std::exchange(other.owner_, nullptr);
        handle_ = other.handle_;
        description_ = other.description_;
    }
    return *this;
}

void MemoryRegion::reset() {
    if (KeyOwner* owner = std::exchange(owner_, nullptr)) {
        owner->revoke(handle_);
    }
}

}  // namespace twinpath::verbs
