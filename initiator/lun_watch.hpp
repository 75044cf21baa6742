#pragma once

#include "initiator/lun_scan.hpp"

namespace twinpath::initiator {

// Notices that what a scan found is out of date. A target tells of changes only in answer to a
// command, if at all, so this asks: one command at a time, and a limited number in each round.
class LunWatch final : Command {
public:
    // It must outlive the session's commands. `known` may change while it runs.
    LunWatch(Scheduler& scheduler, Session& session, const Inventory& known,
             std::function<void()> on_change);

private:
    enum class Question { capacity, list };

    void start_round();
    void ask_next();
    void ask(Question question, const srp::Cdb& command, size_t reply_size);
    void on_finished(const Outcome& outcome) override;
    bool shows_change(const Outcome& outcome) const;

    Scheduler& scheduler_;
    Session& session_;
    const Inventory& known_;
    std::function<void()> on_change_;
    Timer next_round_;

    size_t next_lun_ = 0;
    size_t capacities_left_ = 0;
    bool is_list_left_ = false;

    Question question_ = Question::capacity;
    Instant asked_at_;
    uint64_t expected_blocks_ = 0;
    std::vector<std::byte> buffer_;
};

}  // namespace twinpath::initiator
