#pragma once

#include <algorithm>
#include <bit>

#include "transport/srp/information_units.hpp"

namespace twinpath::initiator {

// Of a command that has a tag, by the room for its data.
enum class Admission {
    send,
    wait_in_line,
    wait_aside,  // for its own LUN, which is stuck and must not hold up the others
};

// Whether one more read may go to a target that sends with no window, so that all the data that it
// has been asked for may arrive at once. It is told of each read that is in flight.
class ReadAllowance {
public:
    // Two fit the limit, so that the target is never idle for a whole round trip.
    static size_t largest_read(size_t limit) { return std::bit_floor(limit / 2); }

    ReadAllowance(size_t limit, srp::Lun lun) : limit_(limit), lun_(lun) {}

    void count(srp::Lun lun, size_t length, bool is_overdue) {
        if (!is_overdue) {
            expected_ += length;
        } else if (lun == lun_) {
            own_overdue_ += length;
        }
    }

    Admission judge(size_t length) const {
        if (fits(expected_ + own_overdue_, length)) {
            return Admission::send;
        }
        return own_overdue_ > 0 ? Admission::wait_aside : Admission::wait_in_line;
    }

private:
    bool fits(size_t in_flight, size_t length) const {
        return in_flight == 0 || in_flight + length <= limit_;
    }

    size_t limit_;
    srp::Lun lun_;
    size_t expected_ = 0;
    size_t own_overdue_ = 0;
};

}  // namespace twinpath::initiator
