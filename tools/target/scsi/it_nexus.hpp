#pragma once

#include <optional>
#include <vector>

#include "initiator/scsi/codes.hpp"
#include "tools/target/reservation_store.hpp"

namespace twinpath::target {

// To SCSI each port is a target port of its own, though all have one SRP port ID.
struct ItNexusId {
    auto operator<=>(const ItNexusId&) const = default;

    srp::PortId initiator;
    uint32_t port = 0;
};

// What one initiator port has yet to be told, through one target port. It outlives its channels.
class ItNexus {
public:
    struct Announcement {
        uint32_t lun = 0;
        scsi::SenseCode code{};
    };

    ItNexus(const ItNexusId& id, const IpAddress& target)
        : id_(id), registrant_{id.initiator, target} {}

    const ItNexusId& id() const { return id_; }
    const Registrant& registrant() const { return registrant_; }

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
    Registrant registrant_;
    bool luns_changed_ = false;
    std::vector<uint8_t> attentions_;  // by LUN, a bit for each kind
};

}  // namespace twinpath::target
