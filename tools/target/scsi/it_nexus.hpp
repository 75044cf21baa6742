#pragma once

#include <optional>
#include <vector>

#include "initiator/scsi/codes.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::target {

// To SCSI each port is a target port of its own, though all have one SRP port ID.
struct ItNexusId {
    auto operator<=>(const ItNexusId&) const = default;

    srp::PortId initiator;
    uint32_t port = 0;
};

// The relative target port, which is also the number of its port group.
constexpr uint16_t relative_port(uint32_t port) {
    return static_cast<uint16_t>(port + 1);
}

// What one initiator port has yet to be told, through one target port. It outlives its channels.
class ItNexus {
public:
    struct Announcement {
        uint32_t lun = 0;
        scsi::SenseCode code{};
    };

    explicit ItNexus(const ItNexusId& id) : id_(id) {}

    const ItNexusId& id() const { return id_; }

    void raise_attention(uint32_t lun, scsi::SenseCode code);
    void clear_attentions(uint32_t lun);
    // This one is reported once, by whichever LUN is addressed first.
    void set_luns_changed(bool changed) { luns_changed_ = changed; }

    // The most urgent unit attention.
    std::optional<scsi::SenseCode> take_attention(uint32_t lun);
    // A unit attention for a change of LUNs or of capacity, to be delivered by other means.
    std::optional<Announcement> take_announcement();

private:
    ItNexusId id_;
    bool luns_changed_ = false;
    std::vector<uint8_t> attentions_;  // by LUN, a bit for each kind
};

}  // namespace twinpath::target
