#pragma once

#include "hca_emu/slot_table.hpp"
#include "transport/io/pinned.hpp"
#include "transport/io/result.hpp"
#include "transport/verbs/memory_region.hpp"

namespace twinpath::emu {

// Names a protection domain. An HCA never uses one twice.
enum class DomainId : uint64_t {};

// One HCA's memory windows. The lowest byte of a window's key is the consumer's to change. Its
// third byte is all ones, which no region's is, and the other two name the window.
class WindowTable final : public verbs::KeyOwner, Pinned {
    static constexpr unsigned kIndexBits = 14;

public:
    static constexpr uint32_t kCapacity = uint32_t{1} << kIndexBits;

    struct Binding {
        uint64_t region = 0;  // its handle
        size_t offset = 0;    // in the region
        uint64_t address = 0;
        size_t length = 0;
        Flags<verbs::Access> access;
        verbs::QpNumber queue_pair{};
    };

    struct Window {
        DomainId domain{};
        verbs::WindowType type{};
        uint32_t key = 0;
        std::optional<Binding> binding;
    };

    explicit WindowTable(uint64_t seed) : windows_(seed) {}
    virtual ~WindowTable() = default;

    static bool is_window_key(uint32_t key);

    Result<verbs::MemoryRegion> add(DomainId domain, verbs::WindowType type);
    void revoke(uint64_t handle) override;
    void revoke_all(DomainId domain);

    // Whatever the lowest byte of the key is.
    Window* find(DomainId domain, uint32_t key);
    bool any_is_bound_to(uint64_t region) const;

private:
    SlotTable<Window, kIndexBits> windows_;
};

}  // namespace twinpath::emu
