#pragma once

#include "transport/io/intrusive_list.hpp"
#include "transport/io/pinned.hpp"
#include "transport/scsi/codes.hpp"
#include "transport/srp/information_units.hpp"

namespace twinpath::initiator {

// What happened to a command. A path only reports this; it never tries again.
struct Outcome {
    enum class Kind {
        answered,
        aborted,   // the target has confirmed that it will not touch it again
        lost,      // sent and never answered: it may yet take effect
        not_sent,  // the path went down first, or handed it back
    };

    bool is_good() const {
        const bool has_recovered = status == scsi::Status::check_condition && !sense.is_deferred &&
                                   sense.key == scsi::SenseKey::recovered_error;
        return kind == Kind::answered && (status == scsi::Status::good || has_recovered);
    }

    Kind kind = Kind::answered;
    scsi::Status status = scsi::Status::good;
    scsi::Sense sense;
    uint32_t transferred = 0;
    bool timed_out = false;  // it outlived the command timeout
    // It was lost before any of the data that it needs had left, and now none can.
    bool lacks_its_data = false;
};

// The caller keeps it, and its data, alive until on_finished().
class Command : public ListHook, Pinned {
public:
    // Called exactly once, never from inside submit(), and when no HCA can reach the data any more.
    // It may submit commands, but must not fail or destroy the path.
    virtual void on_finished(const Outcome& outcome) = 0;

    srp::Lun lun{};
    srp::Cdb cdb{};
    srp::DataDirection direction = srp::DataDirection::none;
    Bytes data;
    // Immediate data needs no key of ours, so revoking the key does not stop the write.
    bool allow_immediate_data = false;
    // It comes of no caller's request, so its data does not count among the DMA mappings.
    bool is_polling = false;
    // While it waits for room, news that might have kept it from being submitted ends it as not
    // sent.
    bool may_be_handed_back = false;
    uint32_t pad_message_to = 0;

protected:
    ~Command() = default;
};

}  // namespace twinpath::initiator
