#pragma once

#include "initiator/scsi/lun_info.hpp"
#include "initiator/session.hpp"

namespace twinpath::initiator {

constexpr size_t kMaxLunsPerTarget = 1024;

// Finds the disks that one session reaches. It is silent if the session ends first.
class LunScan final : Command {
public:
    using Handler = std::function<void(Result<std::vector<scsi::LunInfo>>)>;

    // With `check_mtu`, ends by sending a full-size packet each way. The scan must outlive the
    // session's commands, and the handler must not destroy it.
    LunScan(Scheduler& scheduler, Session& session, bool check_mtu, Handler on_done);

    bool is_checking_mtu() const { return step_ == Step::large_send || step_ == Step::large_read; }

private:
    enum class Step {
        list_luns,
        inquiry,
        identification,
        capacity,
        block_limits,
        mode_header,
        port_groups,
        large_send,
        large_read,
        done,
    };

    void run(Step step);
    void send_for_step();
    void send(const srp::Cdb& command, size_t reply_size);
    void on_finished(const Outcome& outcome) override;
    Step take_reply(ConstBytes reply);
    Step next_lun();

    Session& session_;
    bool check_mtu_;
    Handler on_done_;
    Timer retry_;
    Step step_ = Step::list_luns;
    unsigned attempts_ = 0;
    std::vector<std::byte> buffer_;
    std::vector<srp::Lun> luns_left_;
    scsi::LunInfo current_;
    std::vector<scsi::LunInfo> found_;
};

}  // namespace twinpath::initiator
