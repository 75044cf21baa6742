#pragma once

#include "tools/daemon/hand_over.hpp"
#include "tools/daemon/requests.hpp"
#include "tools/daemon/start_up.hpp"

namespace twinpath::daemon {

// One attach: its initiator, its exports and its control socket, from the start until it has
// stopped or handed over. It never runs the loop.
class Daemon : Pinned {
public:
    using Reply = host::ControlServer::Reply;

    enum class Ending {
        stopped,
        handed_over,  // the process is to exit
        restarting,   // it is to run the installed program, with bequest()
    };

    struct Hooks {
        // Sees each request first, and returns whether it has taken it.
        std::function<bool(const host::Words&, const Reply&)> on_request;
        // Whether the disks' requests are now those of an unmount.
        std::function<void(bool is_unmounting)> on_unmounting;
    };

    static Result<std::unique_ptr<Daemon>> create(EventLoop& loop, Options options, Hooks hooks);

    // Whether it has been ready, even if it has ended since.
    bool has_started() const { return has_started_; }
    // Empty while it runs.
    std::optional<Ending> ending() const { return state_ == State::ended ? ending_ : std::nullopt; }
    // Of a start that has failed, or else of the stop.
    const Result<void>& outcome() const { return outcome_; }

    // Removes everything, in use or not. A second call shortens the waits.
    void stop();
    // Leaves everything to a successor that somebody else will start.
    void hand_over();
    host::Bequest bequest();
    bool has_answered_all() const { return control_->is_idle(); }

    stack::InitiatorHost& host() { return *host_; }
    mpio::Disk* default_disk() const { return start_up_->default_disk(); }
    // Of the default disk; may be null.
    const Export* default_export() const;
    std::string nbd_uri() const { return nbd_->uri(); }
    const std::string& control_path() const { return control_->path(); }

private:
    enum class State {
        serving,
        detaching,  // gently, which may be refused
        stopping,
        handing_over,
        closing,  // multipath has shut down, and its last requests end
        ended,
    };

    Daemon(EventLoop& loop, Options options, Hooks hooks);
    Result<void> start();
    Result<void> listen();
    Export::Context context() { return {loop_, options_, *estate_, *host_}; }
    void on_started(const Result<void>& outcome);

    void handle(const host::Words& words, const Reply& reply);
    void handle_request(const AddExport& request, const Reply& reply);
    void handle_request(const RemoveExport& request, const Reply& reply);
    void handle_request(ListExports request, const Reply& reply);
    void handle_request(Detach request, const Reply& reply);
    void handle_request(Restart request, const Reply& reply);
    void handle_request(AwaitReady request, const Reply& reply);
    Result<const Export*> export_named(const std::string& name) const;

    void begin_stop(State state);
    void remove_all_once_free();
    void on_all_removed(const Result<void>& outcome);
    void begin_hand_over(HandOver::Kind kind);
    void return_to_service(const Error& refusal);
    void close(Ending ending);
    void end_once_idle();

    EventLoop& loop_;
    Options options_;
    Hooks hooks_;
    State state_ = State::serving;
    bool has_started_ = false;
    unsigned stops_asked_ = 0;  // that have yet to begin
    std::optional<Ending> ending_;
    Result<void> outcome_;
    Reply waiting_reply_;  // to a detach or a restart
    std::vector<Reply> awaiting_ready_;
    Instant state_since_;  // of a stop, and of closing
    std::unique_ptr<Estate> estate_;
    std::unique_ptr<host::ControlServer> control_;
    std::unique_ptr<stack::InitiatorHost> host_;
    std::optional<NbdFront> nbd_;
    std::optional<Registry> registry_;
    std::optional<Wishes> wishes_;
    std::optional<StartUp> start_up_;
    std::optional<HandOver> hand_over_;
    Timer removal_timer_;
    Timer closing_timer_;
};

}  // namespace twinpath::daemon
