#pragma once

#include <cstddef>
#include <optional>

#include "transport/io/flags.hpp"
#include "transport/verbs/types.hpp"

namespace twinpath::verbs {

// Local reading is always allowed. Remote writes and atomics also need local_write.
enum class Access : uint8_t {
    local_write = 1,
    remote_read = 2,
    remote_write = 4,
    remote_atomic = 8,
    window_bind = 16,
};

// Type 1 serves every queue pair of its domain, and is bound anew at will. Type 2 serves only the
// queue pair that bound it, and must be invalidated before it is bound again.
enum class WindowType { type1, type2 };

// One piece of a scatter/gather list.
struct LocalSegment {
    uint64_t address = 0;
    uint32_t length = 0;
    LKey key{};
};

struct RemoteAddress {
    uint64_t address = 0;
    RKey key{};
};

// Opens part of a region to peers, under a key of its own.
struct WindowBinding {
    RKey key{};  // the window's, with any lowest byte
    LKey region{};
    uint64_t address = 0;
    uint64_t length = 0;  // 0 closes a window of type 1
    Flags<Access> access;
    bool is_zero_based = false;  // peers give offsets instead of addresses
};

// The provider's side of a MemoryRegion.
class KeyOwner {
public:
    // Does nothing if the region has gone already, as it has once its context is closed.
    virtual void revoke(uint64_t handle) = 0;
    virtual bool is_untouched(uint64_t /*handle*/) { return false; }
    virtual bool has_windows(uint64_t /*handle*/) { return false; }

protected:
    ~KeyOwner() = default;
};

// Registered memory. Once reset() or the destructor has returned, the keys are dead and the HCA
// no longer touches the memory. It must not outlive its Device.
class MemoryRegion {
public:
    struct Description {
        uint64_t address = 0;  // of the first byte, as work requests name it
        size_t length = 0;
        LKey local_key{};
        RKey remote_key{};
    };

    MemoryRegion() = default;
    MemoryRegion(KeyOwner& owner, uint64_t handle, const Description& description)
        : owner_(&owner), handle_(handle), description_(description) {}
    MemoryRegion(MemoryRegion&& other) noexcept;
    MemoryRegion& operator=(MemoryRegion&& other) noexcept;
    ~MemoryRegion() { reset(); }

    void reset();
    // For a provider: the handle if the region is its own, and the news that it has moved.
    std::optional<uint64_t> handle_for(const KeyOwner& owner) const {
        return owner_ == &owner ? std::optional(handle_) : std::nullopt;
    }
    void move_to(uint64_t address, size_t length) {
        description_.address = address;
        description_.length = length;
    }

    explicit operator bool() const { return owner_ != nullptr; }
    const Description& description() const { return description_; }
    // True only if the provider knows that no request has reached this memory.
    bool is_untouched() const { return owner_ != nullptr && owner_->is_untouched(handle_); }
    // Whether a window is bound to it. Such a window dies with it.
    bool has_windows() const { return owner_ != nullptr && owner_->has_windows(handle_); }

    LocalSegment local(size_t offset, size_t length) const {
        return {description_.address + offset, static_cast<uint32_t>(length),
                description_.local_key};
    }
    RemoteAddress remote(size_t offset = 0) const {
        return {description_.address + offset, description_.remote_key};
    }

private:
    KeyOwner* owner_ = nullptr;
    uint64_t handle_ = 0;
    Description description_;
};

}  // namespace twinpath::verbs
