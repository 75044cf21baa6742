#pragma once

#include "initiator/scsi/commands.hpp"
#include "mpio/disk/block_device.hpp"
#include "mpio/disk/disk_path.hpp"
#include "mpio/fence/write_journal.hpp"
#include "transport/scsi/lba_status.hpp"

namespace twinpath::mpio {

// The part of a request that is retried and doubted as one. It fits the path that it first ran on;
// on a path with lower limits it runs as several commands, one after another.
class Fragment final : public initiator::Command {
public:
    using Handler = std::function<void(Fragment&, const initiator::Outcome&)>;

    Fragment(Scheduler& scheduler, Handler on_outcome,
             const std::function<void(Fragment&)>& on_due);

    // Takes as much of `whole`, from its first `issued` bytes on, as one command on `via` covers.
    void cut_from(Request& whole, uint64_t issued, const DiskPath& via);

    // Fills in the command for as much of what remains as `via` takes. `zeros` is at least as
    // large as a transfer.
    void prepare(DiskPath& via, Bytes zeros);
    // Whether the change that was just carried out must be flushed to be as durable as asked.
    bool needs_flush() const;
    // For the same path. If this fails to vouch for the change, prepare() makes the change again.
    void prepare_flush();
    // Only collects a unit attention that may be waiting.
    void prepare_question(DiskPath& via);
    bool is_question() const { return cdb[0] == to_underlying(scsi::Opcode::test_unit_ready); }
    bool is_flush() const { return cdb[0] == to_underlying(scsi::Opcode::synchronize_cache_10); }
    bool is_block_status() const { return request->operation == Operation::block_status; }
    // Gives the request its extents, from the first `size` bytes of the target's answer.
    void report_extents(size_t size);

    // After the target has refused the command as unsupported. Returns whether there is a plainer
    // way. No other fragment learns of it, so one odd refusal has no lasting effect.
    bool fall_back();
    bool only_deallocates() const {
        return !is_flush() && (request->operation == Operation::trim || request->must_deallocate);
    }

    Request* request = nullptr;
    uint64_t offset = 0;  // on the disk
    uint64_t remaining = 0;
    bool is_durable = false;  // it must be on the medium when it completes
    unsigned retries = 0;
    unsigned waits = 0;
    unsigned timeouts = 0;
    Timer retry_delay;

    // Of the command in flight:
    DiskPath* path = nullptr;
    uint64_t covered = 0;
    Instant sent_at;
    uint32_t depth_when_sent = 0;
    uint64_t writes_before = 0;  // that had completed, and that a flush therefore covers
    uint64_t cache_generation = 0;
    std::optional<WriteJournal::Serial> journal_entry;
    Instant witness_since;  // of a flush's path, when it answered

private:
    // From the best way to the plainest.
    enum class Zeroing { deallocate, write_same, write };

    static constexpr size_t kMaxDescriptors = 64;

    uint64_t limit_on(const DiskPath& via) const;
    void prepare_without_data(const srp::Cdb& command);
    void prepare_write(scsi::Extent extent, Bytes from);
    void on_finished(const initiator::Outcome& outcome) override { on_outcome_(*this, outcome); }

    Handler on_outcome_;
    scsi::UnmapParameters unmap_;
    std::vector<std::byte> lba_status_;
    Zeroing zeroing_ = Zeroing::write_same;
    bool may_use_fua_ = true;
    bool uses_fua_ = false;
};

// The answer to a block_status that is always safe.
void report_all_data(Request& request);

constexpr uint64_t kMaxTransfer = kMiB;

}  // namespace twinpath::mpio
