#pragma once

#include "tools/target/srp/channel_queues.hpp"
#include "tools/target/srp/credits.hpp"
#include "tools/target/srp/task_manager.hpp"

namespace twinpath::target {

// Takes each request of one channel from its arrival to its response: buffer, data, execution.
class ChannelTasks final : Slot::Observer, Pinned {
public:
    // What the channel lends. `work` is scheduled when there is something to post, and `on_drained`
    // whenever a task ends after close().
    struct Parts {
        Services& services;
        const Login& login;
        ChannelQueues& queues;
        Credits& credits;
        Deferred& work;
        Deferred& on_drained;
    };

    // A slot's response is sent from the message space with its index.
    ChannelTasks(const Parts& channel, uint32_t slot_count,
                 std::optional<uint16_t> immediate_offset);

    void set_nexus(ItNexus& nexus) { nexus_ = &nexus; }
    void set_mtu(verbs::Mtu mtu) { sends_whole_pages_ = mtu >= verbs::Mtu::b4096; }

    const Slots& slots() const { return slots_; }
    const IoCounters& io() const { return io_; }
    bool holds_management_answers() const { return manager_.holds_answers(); }
    bool is_drained() const { return is_closed_ && slots_.are_all_free(); }
    bool has_only_barring_tasks() const;

    // Each needs a free slot. The request stays in that receive until it ends.
    void start(const srp::Command& command, uint32_t receive);
    void start(const srp::MalformedCommand& command, uint32_t receive);
    void start(const srp::TaskManagement& request, uint32_t receive);

    void post_data_and_responses();
    void post_fetches();
    void on_sends_completed();

    // After the queues have closed. Tasks that have all their data run on.
    void close();
    void abort_executing();

private:
    void on_buffer_granted(Slot& slot) override;
    void on_executed(Slot& slot) override;
    void on_aborted(Slot& slot) override;

    TaskRequest request_for(srp::Lun lun) const;
    bool send_in_place(Slot& slot);
    void execute(Slot& slot);
    void start_sending(Slot& slot, const verbs::LocalSegment& data);
    void post_transfers(IntrusiveList<Slot>& queue, srp::DataDirection direction);
    void respond(Slot& slot);
    void post_responses();
    void on_wire_done(Slot& slot);
    void finish_abort(Slot& slot);
    void end_request(Slot& slot);
    void release(Slot& slot);

    Services& services_;
    const Login& login_;
    ChannelQueues& queues_;
    Credits& credits_;
    Deferred& work_;
    Deferred& on_drained_;
    std::optional<uint16_t> immediate_offset_;
    ItNexus* nexus_ = nullptr;
    bool sends_whole_pages_ = false;
    bool is_closed_ = false;
    IoCounters io_;

    Slots slots_;
    TaskManager manager_;
    IntrusiveList<Slot> to_fetch_;
    IntrusiveList<Slot> to_send_;
    IntrusiveList<Slot> to_answer_;
    IntrusiveList<Slot> on_the_wire_;  // by `last_work`
};

}  // namespace twinpath::target
