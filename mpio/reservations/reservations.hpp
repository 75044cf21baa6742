#pragma once

#include <deque>

#include "mpio/reservations/registrar.hpp"

namespace twinpath::mpio {

using scsi::ReservationKey;
using scsi::ReservationStatus;
using scsi::ReservationType;

// "write-exclusive-all-registrants"
std::string_view name_of(ReservationType type);
Result<ReservationType> parse_reservation_type(std::string_view name);

// One disk's persistent reservations, as if all its paths were one.
//
// Calls run in order. Each handler is called exactly once, never from inside the call, and may call
// anything but the destructor of Multipath. A change whose path fails is never repeated: it is
// fenced and read back, or ends with Errc::timed_out and "outcome unknown". A reservation
// conflict is Errc::permission_denied.
class Reservations : Pinned {
public:
    using Handler = std::function<void(const Result<void>&)>;
    using StatusHandler = ReservationPort::StatusHandler;

    // How long a call waits for a path or a fence.
    static constexpr Duration kPatience = 10s;

    Reservations(Scheduler& scheduler, events::Sink& events, const DiskPaths& paths,
                 DiskFence& fence, Registrar::Record& record,
                 std::function<void()> on_paths_changed);

    // 0 if this process has none. A key that an earlier process left must be registered again.
    ReservationKey key() const { return registrar_.key(); }
    // Whether the key was preempted or cleared, or the target forgot it. The disk then takes no
    // write, since there is no telling who else has it.
    bool has_lost_key() const { return registrar_.has_lost_key(); }

    // On every path, in place of any other key, and on each later one before it carries I/O.
    void register_key(ReservationKey key, Handler on_done);
    // Takes this key for the host's own if a path is registered with it already. Otherwise it
    // changes nothing, and ends as a conflict.
    void recognise_key(ReservationKey key, Handler on_done);
    void unregister(Handler on_done);
    // Unregisters the paths that are down too, and any other host that has the same key.
    void withdraw(Handler on_done);
    // reserve() and preempt() refuse the two types that would admit only one path.
    void reserve(ReservationType type, Handler on_done);
    void release(ReservationType type, Handler on_done);
    // Removes the reservation and the keys of all hosts.
    void clear(Handler on_done);
    // Removes the victim's key, and takes over its reservation, if it holds one, with this type.
    void preempt(ReservationKey victim, ReservationType type, bool abort_commands, Handler on_done);
    void read(StatusHandler on_status);

    // What the disk tells it.
    void note_scan(DiskPath& path);
    void note_preemption();
    void note_conflict(DiskPath& path);
    void shut_down();

private:
    enum class Kind {
        read,
        register_key,
        recognise,
        unregister,
        withdraw,
        reserve,
        release,
        clear,
        preempt
    };
    enum class Stage { send, read_back, settle_paths, done };

    struct Job {
        Kind kind = Kind::read;
        ReservationPort::Change change;
        StatusHandler on_done;
        Stage stage = Stage::send;
        std::optional<Instant> deadline;
        size_t paths_tried = 0;
        bool was_answered = true;
        Result<ReservationStatus> result = ReservationStatus{};
    };

    void enqueue(Kind kind, const ReservationPort::Change& change, Handler on_done);
    void advance();
    bool advance_job(Job& job);
    bool settle_a_path();
    DiskPath* usable_path(const std::function<bool(const DiskPath&)>& is_wanted) const;

    Result<void> check(const Job& job) const;
    void send(Job& job, DiskPath& path);
    void take_answer(Job& job, const ReservationPort::Answer& answer);
    void take_status(Job& job, const ReservationStatus& status);
    void succeed(Job& job);
    void end(Job& job, Result<ReservationStatus> result);

    Scheduler& scheduler_;
    const DiskPaths& paths_;
    ReservationPort port_;
    Registrar registrar_;
    std::deque<Job> jobs_;
    bool is_shut_down_ = false;
    Timer advance_;
};

}  // namespace twinpath::mpio
