#pragma once

#include <set>

#include "initiator/scsi/lun_info.hpp"
#include "initiator/session.hpp"

namespace twinpath::initiator {

constexpr size_t kMaxLunsPerTarget = 1024;
constexpr uint32_t kCapacitySize = 32;

// Of the reply to REPORT LUNS.
constexpr uint32_t lun_list_size(size_t luns) {
    return static_cast<uint32_t>(8 + 8 * luns);
}

// What one scan found.
struct Inventory {
    // How many the target has, and the first kMaxLunsPerTarget of them, disks or not.
    size_t lun_count = 0;
    std::vector<srp::Lun> listed;
    std::vector<scsi::LunInfo> luns;
    // Listed, but busy or failing. They are left out so that they cannot keep the others from the
    // path.
    std::vector<srp::Lun> unread_luns;
    std::optional<scsi::NodeInfo> node;
};

// Finds the disks that one session reaches. It is silent if the session ends first.
class LunScan final : Command {
public:
    using Handler = std::function<void(Result<Inventory>)>;

    struct Extras {
        // Ends by sending a full-size packet each way.
        bool check_mtu = false;
        // The disks for which this port, if it is in standby, is asked to become optimized.
        std::set<std::string> wwids_to_activate;
    };

    // The scan must outlive the session's commands, and the handler must not destroy it.
    LunScan(Scheduler& scheduler, Session& session, Extras extras, Handler on_done);

    bool is_checking_mtu() const {
        return step_ == Step::list_many_luns || (step_ >= Step::large_send && step_ < Step::done);
    }
    // Whether the target's messages are stuck behind a large packet, though its HCA acknowledges.
    bool is_stuck() const { return is_stuck_; }
    // A scan may end while a slow disk still has its full-size read.
    bool has_left_a_read() const { return has_left_a_read_; }

private:
    enum class Step {
        list_luns,
        list_many_luns,
        inquiry,
        node,
        identification,
        capacity,
        block_limits,
        caching_mode,
        port_groups,
        activation,
        large_send,
        large_send_again,  // one of the two may share its batch with an ACK, but not both
        large_read,
        done,
    };

    // Tells a slow disk from a lost packet: only the first lets a later answer pass.
    struct Follower final : Command {
        explicit Follower(LunScan& owner) : scan(owner) {}
        void on_finished(const Outcome& outcome) override;

        LunScan& scan;
        bool is_out = false;
    };

    void run(Step step);
    void follow_large_read();
    void send_for_step();
    void send(const srp::Cdb& command, size_t reply_size);
    void send_activation();
    void on_finished(const Outcome& outcome) override;
    Step take_reply(ConstBytes reply);
    Step skip_lun();
    Step next_lun();

    Session& session_;
    Extras extras_;
    Handler on_done_;
    Timer retry_;
    Timer follow_;
    Follower follower_{*this};
    bool follows_read_ = false;  // and not an earlier step
    bool has_left_a_read_ = false;
    bool is_stuck_ = false;
    Step step_ = Step::list_luns;
    unsigned attempts_ = 0;
    std::vector<std::byte> buffer_;
    std::vector<srp::Lun> luns_left_;
    scsi::LunInfo current_;
    Inventory found_;
};

}  // namespace twinpath::initiator
