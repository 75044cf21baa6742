#pragma once

#include "mpio/fence/disk_fence.hpp"
#include "transport/scsi/reservations.hpp"

namespace twinpath::mpio {

// Sends one disk's reservation commands, one at a time. A handler runs before its path can go away.
class ReservationPort final : initiator::Command {
public:
    struct Change {
        scsi::ReserveOutAction action = scsi::ReserveOutAction::register_key;
        scsi::ReservationKey key{};
        scsi::ReservationKey action_key{};
        std::optional<scsi::ReservationType> type;
    };

    struct Answer {
        enum class Kind {
            done,
            conflict,
            refused,
            not_run,  // so it may be sent again
            unknown,  // it may have taken effect, and still may while is_in_doubt()
        };

        Kind kind = Kind::done;
        Error refusal{Errc::io_error, {}};
    };

    using StatusHandler = std::function<void(const Result<scsi::ReservationStatus>&)>;

    explicit ReservationPort(DiskFence& fence) : fence_(fence) {}

    bool is_busy() const { return path_ != nullptr; }
    // Whether a change was lost and has not been fenced yet.
    bool is_in_doubt() const { return lost_on_ && fence_.doubts(*lost_on_); }

    void change(DiskPath& path, const Change& change, std::function<void(const Answer&)> on_answer);
    void read(DiskPath& path, StatusHandler on_status);

private:
    using Handler = std::function<void(DiskPath&, const initiator::Outcome&)>;

    void send_change(DiskPath& path, const Change& change, bool asks_to_persist,
                     std::function<void(const Answer&)> on_answer);
    void note_volatile(const DiskPath& path);
    void read_part(DiskPath& path, scsi::ReserveInAction action, StatusHandler on_status);
    void send(DiskPath& path, Handler on_outcome);
    void on_finished(const initiator::Outcome& outcome) override;

    DiskFence& fence_;
    DiskPath* path_ = nullptr;
    Handler on_outcome_;
    unsigned attentions_ = 0;
    bool is_known_volatile_ = false;
    std::optional<initiator::Login> lost_on_;
    scsi::ReserveOutParameters parameters_;
    std::vector<std::byte> reply_;
    scsi::ReservationStatus status_;
};

}  // namespace twinpath::mpio
