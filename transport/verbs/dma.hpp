#pragma once

#include <optional>

#include "transport/io/bytes.hpp"
#include "transport/io/pinned.hpp"
#include "transport/io/result.hpp"
#include "transport/verbs/types.hpp"

namespace twinpath::verbs {

class DmaAdapter;

enum class DmaDirection { to_device, from_device, bidirectional };

struct DmaRange {
    DmaAddress address{};
    size_t length = 0;
};

// A buffer that one HCA can reach, until this object is reset or destroyed. It is bound to the
// adapter that made it, and must not outlive it.
class DmaMapping {
public:
    DmaMapping() = default;
    DmaMapping(DmaMapping&& other) noexcept;
    DmaMapping& operator=(DmaMapping&& other) noexcept;
    ~DmaMapping() { reset(); }

    void reset();

    explicit operator bool() const { return adapter_ != nullptr; }
    const DmaAdapter* adapter() const { return adapter_; }
    DmaRange range() const { return range_; }

private:
    friend class DmaAdapter;
    DmaMapping(DmaAdapter& adapter, DmaRange range) : adapter_(&adapter), range_(range) {}

    DmaAdapter* adapter_ = nullptr;
    DmaRange range_;
};

// One HCA's DMA address space.
class DmaAdapter : Pinned {
public:
    // Allocates nothing in the steady state. Refuses an empty buffer.
    Result<DmaMapping> map(Bytes buffer, DmaDirection direction);

    // Asking is not mapping: empty unless all of `buffer` lies in one live mapping of this HCA.
    virtual std::optional<DmaAddress> address_of(ConstBytes buffer) const = 0;

    // Live mappings made by map(). Memory that is merely registered does not count.
    size_t live_mappings() const { return live_mappings_; }

protected:
    virtual ~DmaAdapter() = default;

private:
    friend class DmaMapping;

    virtual Result<DmaAddress> add_mapping(Bytes buffer, DmaDirection direction) = 0;
    virtual void remove_mapping(DmaAddress address) = 0;

    size_t live_mappings_ = 0;
};

}  // namespace twinpath::verbs
