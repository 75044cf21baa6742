#pragma once

#include <deque>

#include "initiator/command.hpp"
#include "initiator/read_allowance.hpp"
#include "initiator/staged_data.hpp"
#include "transport/io/events.hpp"
#include "transport/srp/initiator_channel.hpp"

namespace twinpath::initiator {

struct SessionOptions {
    srp::ChannelOptions channel;
    Duration command_timeout = 30s;
    // Describes a buffer in pieces of this size, by indirect descriptors. 0 keeps it whole.
    uint32_t max_segment = 0;
    // As in verbs::DeviceAttributes.
    bool batches_equal_packets = false;
    // Logins name their connection even where a relogin could fence them.
    bool is_always_drained = false;
};

// Only on_session_closed() may destroy the session.
class SessionObserver {
public:
    virtual void on_logged_in() = 0;
    // From a command's sense data or an AER_REQ.
    virtual void on_unit_attention(srp::Lun lun, scsi::SenseCode code) = 0;
    // Any command may be the one that brings the news, even a scan's.
    virtual void on_deferred_error(srp::Lun lun) = 0;
    virtual void on_room() = 0;
    virtual void on_session_closed(const srp::ChannelFailure& failure) = 0;

protected:
    ~SessionObserver() = default;
};

// The commands of one login: their tags, DMA mappings, timeouts and task management.
class Session final : srp::ChannelObserver, Pinned {
public:
    static Result<std::unique_ptr<Session>> open(Scheduler& scheduler, events::Sink& events,
                                                 verbs::Context& context,
                                                 const SessionOptions& options,
                                                 SessionObserver& observer);

    srp::InitiatorChannel& channel() const { return *channel_; }
    size_t outstanding() const { return slots_.size() - free_slots_.size(); }
    // Whether any of those is more than polling.
    bool has_callers_waiting() const { return outstanding() > polls_outstanding_; }
    // The most data that one command can describe.
    size_t max_transfer() const;
    // The most that one should read.
    size_t max_read() const;

    // How many commands submit() would send at once. Any more wait here.
    size_t room_for(srp::Lun lun) const;
    void submit(Command& command);

    // Commands for that LUN wait meanwhile, and those already sent end as aborted.
    void reset_lun(srp::Lun lun, std::function<void(bool done)> on_result);

    // Stops the queue pair, then ends every command and request as lost or not sent.
    void abandon();

private:
    // The members' order matters: the key must go before the mapping.
    struct Slot {
        Command* command = nullptr;
        srp::Tag tag{};
        unsigned age_in_ticks = 0;
        bool timed_out = false;
        verbs::DmaMapping mapping;
        verbs::MemoryRegion region;
        StagedData staged;  // instead of those two, where the HCA stages data
    };

    struct ManagementRequest {
        srp::TaskManagement message;
        std::function<void(bool done)> on_result;
        bool sent = false;
        unsigned age_in_ticks = 0;
    };

    Session(Scheduler& scheduler, events::Sink& events, verbs::DmaAdapter& dma,
            const SessionOptions& options, SessionObserver& observer);

    void on_logged_in() override;
    void on_response(const srp::Response& response) override;
    void on_async_event(srp::Lun lun, ConstBytes sense) override;
    void on_progress() override;
    void on_closed(const srp::ChannelFailure& failure) override;

    size_t tags_for(srp::Lun lun) const;
    bool needs_room(const Command& command) const;
    Result<Admission> admit(const Command& command);
    void send_waiting();
    void hand_back_held_commands();
    Result<void> send(Command& command);
    Result<void> describe_data(const Command& command, Slot& slot, srp::DataBuffer& data);
    Result<void> register_data(const Command& command, Slot& slot);
    bool travels_as_immediate_data(const Command& command) const;
    size_t max_descriptors() const;
    srp::Tag new_tag(uint32_t slot_index);
    Slot* find(srp::Tag tag);
    void finish(Slot& slot, Outcome outcome);

    void watch();
    void note_work_done(const Command& command);
    void recover_next();
    void recover(const Slot& slot);
    void manage(srp::TaskFunction function, srp::Lun lun, srp::Tag managed_tag,
                std::function<void(bool done)> on_result);
    void finish_management(bool done);

    events::Sink& events_;
    verbs::DmaAdapter& dma_;
    SessionOptions options_;
    SessionObserver& observer_;
    std::unique_ptr<srp::InitiatorChannel> channel_;
    verbs::Staging* staging_ = nullptr;  // the channel's, if it has one
    std::vector<Slot> slots_;
    std::vector<uint32_t> free_slots_;
    size_t polls_outstanding_ = 0;
    uint32_t tags_issued_ = 0;
    size_t largest_command_under_load_ = SIZE_MAX;
    IntrusiveList<Command> waiting_;
    bool holds_data_back_ = false;  // one of those has a tag to spare, and no room for its data
    std::deque<ManagementRequest> management_;  // one at a time, from the front
    std::vector<srp::Descriptor> descriptors_;
    Timer watchdog_;
    unsigned starved_ticks_ = 0;
    std::optional<srp::Lun> lun_told_of_;  // in this tick, since its commands time out together
};

}  // namespace twinpath::initiator
