#pragma once

#include <map>
#include <vector>

#include "tools/target/scsi/cdb.hpp"
#include "tools/target/scsi/it_nexus.hpp"
#include "tools/target/scsi/reply.hpp"

namespace twinpath::target {

// The persistent reservations of one logical unit. They last as long as the process.
class Reservations {
public:
    // What a command means for other nexuses.
    struct Effects {
        std::vector<std::pair<ItNexusId, scsi::SenseCode>> attentions;
        std::vector<ItNexusId> to_abort;
    };

    bool permits(Action action, const ItNexusId& nexus) const;

    // PERSISTENT RESERVE IN and OUT.
    Outcome report(const srp::Cdb& cdb, Reply& reply) const;
    Outcome change(const srp::Cdb& cdb, ConstBytes parameters, const ItNexusId& requester,
                   Effects& effects);

    size_t registration_count() const { return keys_.size(); }
    std::optional<scsi::ReservationType> type() const { return type_; }

private:
    struct Change;

    bool is_holder(const ItNexusId& nexus) const;
    void tell_other_registrants(const Change& change, scsi::SenseCode code) const;
    void end_reservation(const Change& change);

    Outcome register_key(const Change& change);
    Outcome reserve(const Change& change);
    Outcome release(const Change& change);
    Outcome clear(const Change& change);
    Outcome preempt(const Change& change);

    void report_keys(Reply& reply) const;
    void report_reservation(Reply& reply) const;
    void report_full_status(Reply& reply) const;

    std::map<ItNexusId, uint64_t> keys_;
    uint32_t generation_ = 0;
    std::optional<scsi::ReservationType> type_;
    ItNexusId holder_;  // unless the type makes every registrant a holder
};

}  // namespace twinpath::target
