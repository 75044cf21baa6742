#pragma once

#include <list>

#include "tools/export/block/helper_process.hpp"

namespace twinpath::exports {

// The helper processes of one KernelDisk. One of them at a time does the step that it waits for;
// the others run errands, or are on their way out.
class Helpers : Pinned {
public:
    struct Handlers {
        HelperProcess::ReplyHandler on_reply;  // of the step's helper
        std::function<void()> on_step_ended;   // its helper has exited, or could not be started
        std::function<void()> on_all_gone;
    };
    using ErrandHandler = std::function<void(const Result<void>&)>;

    Helpers(EventLoop& loop, Handlers handlers) : loop_(loop), handlers_(std::move(handlers)) {}

    void start_step(HelperJob job, tools::Parcel details);
    bool has_step() const { return step_ != nullptr; }
    void ask_step(HelperJob job) { step_->request(job); }
    // Nothing more is heard of that helper.
    void end_step() { step_ = nullptr; }

    // `on_done` is called once, perhaps from inside this call.
    void start_errand(HelperJob job, tools::Parcel details, const ErrandHandler& on_done);

    bool empty() const { return running_.empty(); }
    void kill_all();

private:
    Result<HelperProcess*> start(HelperJob job, tools::Parcel details, ErrandHandler on_done);

    struct Running {
        std::unique_ptr<HelperProcess> process;
        ErrandHandler on_done;
    };

    EventLoop& loop_;
    Handlers handlers_;
    std::list<Running> running_;
    HelperProcess* step_ = nullptr;
};

Error helper_was_killed();

}  // namespace twinpath::exports
