#pragma once

#include <deque>

#include "tools/target/scsi/task.hpp"
#include "tools/target/srp/data_transfer.hpp"
#include "tools/target/srp/services.hpp"

namespace twinpath::target {

// One request, from its arrival until the HCA has sent its response.
struct Slot final : Task {
    enum class Phase {
        free,
        awaiting_buffer,
        fetching,    // its data is queued for RDMA, or on its way
        executing,   // with the device server
        sending,     // its data is queued for RDMA
        managing,    // with the TaskManager, until this channel's aborted tasks have ended
        aborting,    // until the RDMA that it had posted is over
        responding,  // its response is queued
        finishing,   // until its response has been sent
    };

    class Observer {
    public:
        virtual void on_buffer_granted(Slot& slot) = 0;
        virtual void on_executed(Slot& slot) = 0;
        virtual void on_aborted(Slot& slot) = 0;

    protected:
        ~Observer() = default;
    };

    Slot(Observer& owner, BufferAccount& account, uint32_t position)
        : observer(owner),
          index(position),
          lease(account, [this] { observer.on_buffer_granted(*this); }) {}

    void on_executed() override { observer.on_executed(*this); }
    void on_aborted() override { observer.on_aborted(*this); }

    Observer& observer;
    uint32_t index;
    Phase phase = Phase::free;
    uint32_t receive = 0;
    srp::Tag tag{};
    srp::DataBuffer remote;
    std::optional<srp::TaskManagement> management;
    std::optional<srp::ResponseCode> response_code;
    BufferLease lease;
    DataTransfer transfer;
    WorkNumber last_work{};
};

// The slots of one channel, and how deep its queue is.
class Slots : Pinned {
public:
    Slots(Services& services, const IpAddress& peer, uint32_t count, Slot::Observer& observer);

    auto begin() { return slots_.begin(); }
    auto end() { return slots_.end(); }
    auto begin() const { return slots_.begin(); }
    auto end() const { return slots_.end(); }
    bool has_free() const { return !free_.empty(); }
    bool are_all_free() const { return in_use_ == 0; }

    uint64_t requests_taken() const { return requests_taken_; }
    uint32_t queue_depth() const { return queue_depth_; }
    uint32_t deepest_queue() const { return deepest_queue_; }

    Slot& take(srp::Tag tag, uint32_t receive);
    // A request leaves the queue when it is answered, and its slot when the answer has been sent.
    void note_request_ended();
    void give_back(Slot& slot);

private:
    Services& services_;
    BufferAccount account_;
    std::deque<Slot> slots_;
    IntrusiveList<Slot> free_;
    size_t in_use_ = 0;
    uint64_t requests_taken_ = 0;
    uint32_t queue_depth_ = 0;
    uint32_t deepest_queue_ = 0;
};

}  // namespace twinpath::target
