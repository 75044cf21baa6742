#include "transport/verbs/dma.hpp"

#include <utility>

namespace twinpath::verbs {

DmaMapping::DmaMapping(DmaMapping&& other) noexcept
    : adapter_(std::exchange(other.adapter_, nullptr)), range_(other.range_) {}

DmaMapping& DmaMapping::operator=(DmaMapping&& other) noexcept {
    if (this != &other) {
        reset();
        adapter_ = std::exchange(other.adapter_, nullptr);
        range_ = other.range_;
    }
    return *this;
}

void DmaMapping::reset() {
    if (DmaAdapter* adapter = std::exchange(adapter_, nullptr)) {
        adapter->remove_mapping(range_.address);
        --adapter->live_mappings_;
    }
}

Result<DmaMapping> DmaAdapter::map(Bytes buffer, DmaDirection direction) {
    if (buffer.empty()) {
        return Error{Errc::invalid_argument, "an empty buffer cannot be mapped for DMA"};
    }
    const Result<DmaAddress> address = add_mapping(buffer, direction);
    TWINPATH_TRY(address);
    ++live_mappings_;
    return DmaMapping(*this, {*address, buffer.size()});
}

}  // namespace twinpath::verbs
