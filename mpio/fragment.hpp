#pragma once

#include "initiator/scsi/commands.hpp"
#include "mpio/block_device.hpp"
#include "mpio/disk_path.hpp"

namespace twinpath::mpio {

// The most bytes of `request` that one command on `path` can cover.
uint64_t command_limit(const Request& request, const DiskPath& path, bool use_write_same);

// The part of a request that is retried and doubted as one. It fits the path that it first ran on;
// on a path with lower limits it runs as several commands, one after another.
class Fragment final : public initiator::Command {
public:
    using Handler = std::function<void(Fragment&, const initiator::Outcome&)>;

    Fragment(Scheduler& scheduler, Handler on_outcome,
             const std::function<void(Fragment&)>& on_due);

    // Fills in the command for as much of what remains as `via` takes. `zeros` is at least as
    // large as a transfer.
    void prepare(DiskPath& via, bool use_write_same, Bytes zeros);
    bool is_write_same() const { return cdb[0] == to_underlying(scsi::Opcode::write_same_16); }

    Request* request = nullptr;
    uint64_t offset = 0;  // on the disk
    uint64_t remaining = 0;
    unsigned retries = 0;
    unsigned timeouts = 0;
    Timer retry_delay;

    // Of the command in flight:
    DiskPath* path = nullptr;
    uint64_t covered = 0;
    Instant sent_at;
    uint32_t depth_when_sent = 0;
    uint64_t writes_before = 0;  // that had completed, and that a flush therefore covers
    uint64_t cache_generation = 0;

private:
    void on_finished(const initiator::Outcome& outcome) override { on_outcome_(*this, outcome); }

    Handler on_outcome_;
    scsi::UnmapParameters unmap_;
};

constexpr uint64_t kMaxTransfer = kMiB;

}  // namespace twinpath::mpio
