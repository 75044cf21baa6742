#pragma once

#include "initiator/command.hpp"
#include "mpio/disk/block_device.hpp"

namespace twinpath::mpio {

struct Attempt {
    bool modifies_disk = false;
    bool is_flush = false;
    bool perseveres = false;  // whoever gave the data would drop it on hearing of a failure
    size_t expected_bytes = 0;
    unsigned retries_so_far = 0;  // that the device asked for; a path's failure costs none
    unsigned waits_so_far = 0;
    unsigned timeouts_so_far = 0;
};

struct Verdict {
    enum class Action {
        complete,
        complete_in_doubt,  // and take no further write until it is fenced
        retry,
        fence_then_retry,
    };

    bool operator==(const Verdict&) const = default;

    Action action = Action::complete;
    IoStatus status = IoStatus::ok;
    Duration delay{};
    bool uses_a_retry = false;
    bool is_a_wait = false;  // for the device, which only the request's deadline ends
};

constexpr unsigned kMaxRetries = 64;
// For an error that may well be there to stay.
constexpr unsigned kMaxErrorRetries = 5;
// A request fails once a part of it has outlived the command timeout this often.
constexpr unsigned kMaxTimeouts = 3;

// The one place that decides what follows a command. It takes statuses and sense data as Linux's
// SCSI layer does.
Verdict judge(const initiator::Outcome& outcome, const Attempt& attempt);

// The state of its port group that a refusal gives away.
std::optional<scsi::AccessState> access_state_in(const scsi::Sense& sense);

}  // namespace twinpath::mpio
