#pragma once

#include <deque>

#include "tools/common/acceptor.hpp"
#include "tools/host/hca_set.hpp"
#include "tools/host/lending.hpp"
#include "tools/lab/fault.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::exec {

// One address of a `twinpath exec`. Its HCA runs in whichever process of the program has it open,
// and this keeps what must last from one such process to the next: its faults and its status.
class LentHca : Pinned {
public:
    struct Hooks {
        // A process asks for the HCA. Call `lend` once, now or later.
        std::function<void(std::function<void()> lend)> on_wanted;
        std::function<void(const host::lending::Activity&)> on_activity;
    };

    // `terms` go to each process, with the faults that are in force. The HCA is opened once here,
    // so that a bad address is refused before the program starts.
    static Result<std::unique_ptr<LentHca>> create(EventLoop& loop, size_t index,
                                                   const IpAddress& address,
                                                   host::lending::Welcome terms, Hooks hooks,
                                                   events::Sink& events);

    const std::string& name() const { return name_; }
    const IpAddress& address() const { return address_; }
    // Empty while no process has it open.
    std::optional<pid_t> holder() const;
    bool has_failed() const { return has_failed_; }
    uint64_t bytes_moved() const { return bytes_moved_; }
    // As host::status_json() gave it last.
    const std::string& status_json() const { return status_json_; }
    std::vector<std::string> standing_faults() const;

    // Both call back once the holder has answered, has gone, or has taken too long.
    void inject(const lab::Fault& fault, std::function<void()> done);
    void refresh_status(std::function<void()> done) { order({}, std::move(done)); }
    // Reads all that the holder has sent.
    void catch_up();

private:
    struct Holder {
        pid_t process = 0;
        FileDescriptor socket;
        std::optional<ReadableWatcher> notices;  // once it has been welcomed
    };

    struct StandingFault {
        emu::LinkFault fault;
        Instant since;
    };

    struct OpenOrder {
        uint64_t number = 0;
        Instant deadline;
        std::function<void()> done;
    };

    LentHca(EventLoop& loop, size_t index, const IpAddress& address, FileDescriptor listener,
            events::Sink& events);

    void admit(FileDescriptor socket);
    void lend();
    void remember(const lab::Fault& fault);
    void order(std::vector<std::string> fault, std::function<void()> done);
    void take_notice(const host::lending::Notice& notice);
    void close_orders_up_to(uint64_t number);

    EventLoop& loop_;
    const std::string name_;
    const IpAddress address_;
    host::lending::Welcome terms_;
    Hooks hooks_;
    events::Sink& events_;

    std::optional<Holder> holder_;
    std::vector<StandingFault> faults_;
    std::string status_json_;
    bool has_failed_ = false;
    uint64_t bytes_moved_ = 0;
    uint64_t orders_given_ = 0;
    std::deque<OpenOrder> open_orders_;
    Timer order_deadline_;
    tools::Acceptor acceptor_;
};

}  // namespace twinpath::exec
