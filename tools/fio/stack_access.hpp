#pragma once

#include <map>

#include "tools/fio/settings.hpp"

namespace twinpath::fio {

class StackAccess;

// One of fio's I/O units, as a request.
class Io final : public mpio::Request {
public:
    Io(StackAccess& access, void* fio_unit) : unit(fio_unit), access_(access) {}
    void on_complete(mpio::IoStatus result) override;

    void* const unit;
    mpio::BlockDevice* disk = nullptr;
    mpio::IoStatus status = mpio::IoStatus::ok;

private:
    StackAccess& access_;
};
using Ios = std::vector<Io*>;

// How one job reaches an initiator. All calls but complete() come from the job's thread.
class StackAccess : Pinned {
public:
    // The longest that exchange() waits.
    static constexpr Duration kLongestWait = 100ms;

    virtual ~StackAccess() = default;

    virtual Result<std::vector<mpio::BlockDevice*>> wait_for_disks(
        std::span<const std::string> names) = 0;
    // Submits and empties `queued`, and appends to `completed`, waiting for `wanted` more of them.
    virtual void exchange(Ios& queued, Ios& completed, size_t wanted) = 0;
    // Fails all requests, present and future.
    virtual void shut_down() = 0;

    // From the thread that runs the stack.
    virtual void complete(Io& io) = 0;

protected:
    // From that thread too. Each job is a client, and learns of a lost cache by its own flush.
    void submit_to_disk(Io& io) {
        auto known = loss_cursors_.find(io.disk);
        if (known == loss_cursors_.end()) {
            known = loss_cursors_.emplace(io.disk, io.disk->new_loss_cursor()).first;
        }
        io.loss_cursor = &known->second;
        io.disk->submit(io);
    }

private:
    std::map<const mpio::BlockDevice*, mpio::LossCursor> loss_cursors_;
};

inline void Io::on_complete(mpio::IoStatus result) {
    status = result;
    access_.complete(*this);
}

// A stack that runs on the calling thread, and only during these calls. This is the fast one.
Result<std::unique_ptr<StackAccess>> open_own_stack(const Settings& settings);

// A stack that runs all the time, on a thread of its own. Jobs of one process whose settings are
// equal get the same one, and it ends with the last of them.
Result<std::unique_ptr<StackAccess>> join_shared_stack(const Settings& settings);

}  // namespace twinpath::fio
