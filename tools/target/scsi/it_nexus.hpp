#pragma once

#include <optional>
#include <set>
#include <vector>

#include "tools/target/host_list.hpp"
#include "tools/target/reservation_store.hpp"
#include "transport/scsi/codes.hpp"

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
    // As of the latest login. It only decides which changes are announced.
    const Visitor& visitor() const { return visitor_; }

    void raise_attention(uint32_t lun, scsi::SenseCode code);
    void clear_attentions(uint32_t lun);
    // This one is reported once, by whichever LUN is addressed first.
    void set_luns_changed(bool changed) { luns_changed_ = changed; }

    // A unit attention stops one command. Once the host that preempted this one has left, writes
    // that were sent along with that command would land. So a nexus of Twinpath's initiator, which
    // is to stop writing anyway, is refused until it logs in or changes a reservation.
    void note_login(const Visitor& visitor, bool is_twinpath);
    void note_preemption(uint32_t lun);
    void note_own_change(uint32_t lun) { barred_luns_.erase(lun); }
    bool is_barred_from_writing(uint32_t lun) const { return barred_luns_.contains(lun); }

    // The most urgent unit attention.
    std::optional<scsi::SenseCode> take_attention(uint32_t lun);
    // A unit attention for a change of LUNs or of capacity, to be delivered by other means.
    std::optional<Announcement> take_announcement();

private:
    ItNexusId id_;
    Registrant registrant_;
    Visitor visitor_;
    bool luns_changed_ = false;
    bool is_twinpath_ = false;
    std::set<uint32_t> barred_luns_;
    std::vector<uint8_t> attentions_;  // by LUN, a bit for each kind
};

}  // namespace twinpath::target
