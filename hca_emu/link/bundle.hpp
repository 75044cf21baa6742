#pragma once

#include <optional>
#include <vector>

#include "transport/io/address.hpp"
#include "transport/io/bytes.hpp"

// The kernel takes many datagrams in one call only if they are of one size, and a call costs as
// much as copying tens of kilobytes. So between two Twinpath HCAs that have agreed on it, packets
// of mixed sizes travel as a bundle: laid end to end, and cut into datagrams of one size.
//
//   bundle:    RunHeader, packets of one size, RunHeader, packets of one size, ...
//   datagram:  SliceHeader, the next slice of the bundle
//
// Each packet keeps its ICRC, so damage anywhere in a bundle loses packets and never alters one.
namespace twinpath::emu::bundle {

// Read as a BTH it has a manufacturer's opcode, which any other receiver drops.
struct SliceHeader {
    static constexpr uint8_t kOpcode = 0xfe;

    uint8_t opcode = kOpcode;
    Reserved<3> reserved{};
    Be32 number;  // of the bundle
    Be16 offset;
    Be16 total;
};

// Packets end to end. All have the same size, except that the last may be shorter.
struct Run {
    ConstBytes bytes;
    uint16_t packet_size = 0;
};

struct RunHeader {
    Be16 size;
    Be16 packet_size;
};

constexpr size_t datagrams_for(size_t bundle_size, size_t datagram_size) {
    const size_t slice = datagram_size - sizeof(SliceHeader);
    return (bundle_size + slice - 1) / slice;
}

// Writes the datagrams of one bundle end to end.
class Packer {
public:
    // `total` counts the runs with their headers. `room` must take that and the slices' headers.
    Packer(Bytes room, uint32_t number, uint16_t total, uint16_t datagram_size)
        : room_(room), header_{.number = number, .total = total}, datagram_size_(datagram_size) {}

    void add(const Run& run);
    Bytes datagrams() const { return room_.first(used_); }

private:
    void append(ConstBytes bytes);

    Bytes room_;
    SliceHeader header_;
    uint16_t datagram_size_;
    size_t used_ = 0;
    size_t packed_ = 0;
    size_t left_in_datagram_ = 0;
};

inline bool is_slice(ConstBytes datagram) {
    return datagram.size() > sizeof(SliceHeader) && datagram[0] == std::byte{SliceHeader::kOpcode};
}

// Joins the slices of each peer's bundles. One that is lost or late loses its bundle.
class Joiner {
public:
    struct Whole {
        ConstBytes bytes;       // valid until the next call
        uint8_t traffic_class;  // with the ECN marks of all its slices
    };

    // `datagram` is a slice.
    std::optional<Whole> add(const IpAddress& peer, ConstBytes datagram, uint8_t traffic_class);
    uint64_t stray_slices() const { return stray_slices_; }

private:
    struct Partial {
        IpAddress peer;
        uint32_t number = 0;
        size_t total = 0;
        size_t filled = 0;  // equals `total` while it is free
        uint8_t traffic_class = 0;
        std::vector<std::byte> bytes;
    };

    Partial& free_partial();

    std::vector<Partial> partials_;
    size_t evictions_ = 0;
    uint64_t stray_slices_ = 0;
};

// Takes the first run off a whole bundle. Empty if what is left is none.
std::optional<Run> take_run(ConstBytes& rest);

}  // namespace twinpath::emu::bundle
