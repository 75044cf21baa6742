#pragma once

#include <vector>

#include "tools/target/backing_store.hpp"
#include "tools/target/imitation.hpp"
#include "tools/target/scsi/cdb.hpp"
#include "tools/target/scsi/it_nexus.hpp"
#include "tools/target/status.hpp"
#include "transport/io/time.hpp"

namespace twinpath::target {

class LogicalUnit;

// Rises with each login that the target gets.
enum class ChannelId : uint64_t {};

enum class Abort {
    silently,
    with_status,  // TASK ABORTED, for those who did not ask for it
};

struct TaskRequest {
    ItNexus* nexus = nullptr;
    // The channel's own: channels from several addresses can claim one nexus.
    const Visitor* visitor = nullptr;
    ChannelId channel{};
    srp::Lun lun{};
    srp::Cdb cdb{};
    srp::TaskAttribute attribute = srp::TaskAttribute::simple;
    // The initiator's buffer.
    srp::DataDirection direction = srp::DataDirection::none;
    uint32_t buffer_length = 0;
    uint32_t max_transfer = 0;
};

// One SCSI command, and the meeting point of a transport and the device server. The transport
//   1. calls begin() and DeviceServer::admit(), and goes to 4 if that refuses;
//   2. provides `buffer`, with all the data if it is data-out;
//   3. calls DeviceServer::execute(), and after on_executed() sends any data-in;
//   4. calls mark_answered() and sends the status;
//   5. calls end() when the buffer is free.
// It waits in one queue at a time, by the list hook of its store request.
class Task : public StoreRequest, Pinned {
public:
    virtual ~Task() = default;

    void begin(const TaskRequest& new_request);
    void mark_answered() { stage_ = Stage::answered; }
    void end();

    // Once this returns the task starts nothing new in the store. Does nothing to one that has
    // been answered or aborted before.
    void abort(Abort how);
    std::optional<Abort> aborted() const { return aborted_; }
    bool is_answered() const { return stage_ == Stage::answered; }
    // It was aborted inside the store, and every later task for that store waits until it is out.
    bool bars_its_unit() const {
        return aborted_ && stage_ == Stage::in_store && uses_store(plan.action);
    }
    // Null if the task was refused, or its LUN does not exist.
    LogicalUnit* unit() const { return unit_; }

    uint32_t buffer_size() const;
    // What to fetch, or after execution what to send.
    uint32_t transfer_length() const { return std::min(plan.data_length, request.buffer_length); }
    srp::Residual residual() const;
    void count_in(IoCounters& counters) const;

    // Also the end of an abort that came during execution.
    virtual void on_executed() = 0;
    // An abort came before or after execution, while the transport had the task.
    virtual void on_aborted() = 0;

    TaskRequest request;
    Plan plan;
    Bytes buffer;
    Outcome outcome;
    std::optional<ScriptedAnswer> scripted;  // its status and sense go out in place of `outcome`
    Instant resume_at;                       // while a fault delays it

private:
    friend class LogicalUnit;

    enum class Stage { with_transport, waiting, in_store, answered };
    // The faults that can hold a task up, in the order in which it meets them.
    enum class Detour { slow, hold, none };

    void on_store_done(StoreResult result) final;

    Stage stage_ = Stage::answered;
    std::optional<Abort> aborted_;
    LogicalUnit* unit_ = nullptr;
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>
        in_task_set_;
    Detour next_detour_ = Detour::slow;
    uint32_t steps_done_ = 0;
    std::vector<std::byte> overwritten_;  // only while a write may have to be lost
};

}  // namespace twinpath::target
