#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "transport/io/address.hpp"
#include "transport/io/pinned.hpp"
#include "transport/scsi/codes.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::target {

constexpr size_t kMaxRegistrations = 256;

// An I_T nexus, by names that outlast the target: the next start may number its ports otherwise.
struct Registrant {
    auto operator<=>(const Registrant&) const = default;

    srp::PortId initiator;
    IpAddress target;
};

// The persistent reservations of one disk.
struct ReservationState {
    bool operator==(const ReservationState&) const = default;

    std::map<Registrant, uint64_t> keys;
    uint32_t generation = 0;
    std::optional<scsi::ReservationType> type;
    Registrant holder;  // unless there is no type, or it makes every registrant a holder
    bool was_asked_to_persist = false;  // APTPL of the latest registration
};

bool is_held_by_all_registrants(scsi::ReservationType type);
bool is_valid(scsi::ReservationType type);

// Where a disk's reservations are kept. This one has them in memory, for as long as it lives.
class ReservationStore : Pinned {
public:
    using Done = std::function<void(bool is_saved)>;

    explicit ReservationStore(ReservationState state = {}) : state_(std::move(state)) {}
    virtual ~ReservationStore() = default;

    const ReservationState& state() const { return state_; }

    // state() changes once `next` is durable, just before `done` is called, and not at all if that
    // fails. `done` may be called inside this call. One save at a time.
    virtual void save(ReservationState next, Done done) {
        state_ = std::move(next);
        std::exchange(done, {})(true);
    }
    // The `done` of a save in progress is never called.
    virtual void abandon_save() {}

private:
    ReservationState state_;
};

}  // namespace twinpath::target
