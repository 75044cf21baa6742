#include "hca_emu/link/bundle.hpp"

#include <algorithm>

namespace twinpath::emu::bundle {
namespace {

// Peers whose slices arrive interleaved. Beyond it they lose bundles, and so stop making them.
constexpr size_t kMaxPartials = 64;

}  // namespace

void Packer::add(const Run& run) {
    append(bytes_of(RunHeader{static_cast<uint16_t>(run.bytes.size()), run.packet_size}));
    append(run.bytes);
}

void Packer::append(ConstBytes bytes) {
    while (!bytes.empty()) {
        if (left_in_datagram_ == 0) {
            header_.offset = static_cast<uint16_t>(packed_);
            used_ = store(room_, used_, header_);
            left_in_datagram_ = datagram_size_ - sizeof(SliceHeader);
        }
        const size_t size = std::min(bytes.size(), left_in_datagram_);
        used_ += copy_bytes(bytes.first(size), room_.subspan(used_));
        packed_ += size;
        left_in_datagram_ -= size;
        bytes = bytes.subspan(size);
    }
}

std::optional<Joiner::Whole> Joiner::add(const IpAddress& peer, ConstBytes datagram,
                                         uint8_t traffic_class) {
    const SliceHeader header = load<SliceHeader>(datagram).value_or(SliceHeader{});
    const ConstBytes slice = datagram.subspan(sizeof(header));
    const size_t offset = header.offset.get();
    const size_t total = header.total.get();
    if (offset == 0 && slice.size() == total) {
        return Whole{slice, traffic_class};
    }
    const auto known = std::ranges::find(partials_, peer, &Partial::peer);
    const bool goes_on = known != partials_.end() && known->number == header.number.get() &&
                         known->total == total && known->filled == offset;
    if (offset + slice.size() > total || (offset > 0 && !goes_on)) {
        ++stray_slices_;
        return std::nullopt;
    }
    Partial& partial = known != partials_.end() ? *known : free_partial();
    if (offset == 0) {
        partial.peer = peer;
        partial.number = header.number.get();
        partial.total = total;
        partial.traffic_class = 0;
    }
    partial.filled = offset + copy_bytes(slice, Bytes(partial.bytes).subspan(offset));
    partial.traffic_class |= traffic_class;
    if (partial.filled < total) {
        return std::nullopt;
    }
    return Whole{ConstBytes(partial.bytes).first(total), partial.traffic_class};
}

Joiner::Partial& Joiner::free_partial() {
    const auto is_free = [](const Partial& partial) { return partial.filled == partial.total; };
    if (const auto found = std::ranges::find_if(partials_, is_free); found != partials_.end()) {
        return *found;
    }
    if (partials_.size() == kMaxPartials) {
        return partials_[evictions_++ % kMaxPartials];
    }
    return partials_.emplace_back(Partial{.bytes = std::vector<std::byte>(UINT16_MAX)});
}

std::optional<Run> take_run(ConstBytes& rest) {
    const std::optional<RunHeader> header = load<RunHeader>(rest);
    if (!header || header->packet_size.get() == 0 ||
        header->size.get() > rest.size() - sizeof(RunHeader)) {
        return std::nullopt;
    }
    const Run run{rest.subspan(sizeof(RunHeader), header->size.get()), header->packet_size.get()};
    rest = rest.subspan(sizeof(RunHeader) + run.bytes.size());
    return run;
}

}  // namespace twinpath::emu::bundle
