#pragma once

#include <unordered_map>
#include <vector>

#include "transport/io/pinned.hpp"
#include "transport/io/result.hpp"
#include "transport/verbs/work.hpp"

namespace twinpath::ibverbs {

// Only a consumer's work has completions that it sees.
enum class Purpose : uint8_t { consumer, bind, invalidate };

// What a completion must bring back, and the device does not keep.
struct PostedWork {
    uint64_t id = 0;
    verbs::Opcode opcode = verbs::Opcode::send;
    Flags<verbs::WorkFlag> flags;
    uint32_t read_length = 0;
    Purpose purpose = Purpose::consumer;
};

class WorkTable;

// Leads from the wr_id of a completion to its table. A wr_id holds a serial number instead of a
// pointer, because some devices leave the completions of a destroyed queue pair in the CQ.
class WorkDirectory : Pinned {
public:
    // Null if the work has been discarded.
    WorkTable* find(uint64_t wr_id) const;
    bool has_local_solicited_work() const { return local_solicited_ > 0; }

private:
    friend class WorkTable;

    std::unordered_map<uint32_t, WorkTable*> tables_;
    uint32_t next_serial_ = 0;
    size_t local_solicited_ = 0;
};

// The outstanding requests of one work queue.
class WorkTable : Pinned {
public:
    // In order, a completion also stands for the unsignalled requests before it.
    enum class Completes { in_order, in_any_order };

    WorkTable(WorkDirectory& directory, uint32_t depth, Completes order);
    ~WorkTable();

    // Calls `post` with the wr_id to use, and records the work if that returns 0, not an errno.
    template <typename Post>
    Result<void> add(const PostedWork& work, const Post& post) {
        if (used_ == slots_.size()) {
            return Error{Errc::exhausted, "the work queue is full; poll for completions first"};
        }
        while (slots_[next_]) {
            next_ = following(next_);
        }
        if (const int error = post(uint64_t{serial_} << 32 | next_)) {
            return system_error(error, "the device refused a work request");
        }
        record(work);
        return {};
    }

    bool is_empty() const { return used_ == 0; }
    // Empty if the request has completed before.
    std::optional<PostedWork> take(uint64_t wr_id);
    // Also disowns the completions that are already in a CQ.
    void discard_all();

private:
    uint32_t following(uint32_t slot) const { return slot + 1 == slots_.size() ? 0 : slot + 1; }
    void enter_directory();
    void record(const PostedWork& work);
    void release(uint32_t slot);

    WorkDirectory& directory_;
    Completes order_;
    uint32_t serial_ = 0;
    std::vector<std::optional<PostedWork>> slots_;
    uint32_t used_ = 0;
    uint32_t oldest_ = 0;
    uint32_t next_ = 0;
};

}  // namespace twinpath::ibverbs
