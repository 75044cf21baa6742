#include "tools/export/block/helpers.hpp"

namespace twinpath::exports {

Error helper_was_killed() {
    return {Errc::io_error, "the process that manages the export was killed; try again"};
}

void Helpers::start_step(HelperJob job, tools::Parcel details) {
    const Result<HelperProcess*> started = start(job, std::move(details), nullptr);
    step_ = started ? *started : nullptr;
    if (!started) {
        handlers_.on_reply(started.error());
        handlers_.on_step_ended();
    }
}

void Helpers::start_errand(HelperJob job, tools::Parcel details, const ErrandHandler& on_done) {
    if (const Result<HelperProcess*> started = start(job, std::move(details), on_done); !started) {
        on_done(started.error());
    }
}

Result<HelperProcess*> Helpers::start(HelperJob job, tools::Parcel details, ErrandHandler on_done) {
    const auto entry = running_.insert(running_.end(), {.on_done = std::move(on_done)});
    const auto on_reply = [this, entry](const Result<tools::Parcel>& reply) {
        if (entry->process.get() == step_) {
            handlers_.on_reply(reply);
        } else if (entry->on_done) {
            std::exchange(entry->on_done, nullptr)(reply ? Result<void>{} : reply.error());
        }
    };
    const auto on_exit = [this, entry] {
        const bool was_step = entry->process.get() == step_;
        const ErrandHandler unanswered = std::move(entry->on_done);
        running_.erase(entry);
        if (was_step) {
            step_ = nullptr;
            handlers_.on_step_ended();
        } else if (unanswered) {
            unanswered(helper_was_killed());
        }
        if (running_.empty()) {
            handlers_.on_all_gone();
        }
    };
    auto process = HelperProcess::start(loop_, job, std::move(details), on_reply, on_exit);
    if (!process) {
        running_.erase(entry);
        return process.error();
    }
    entry->process = *std::move(process);
    return entry->process.get();
}

void Helpers::kill_all() {
    end_step();
    for (const Running& helper : running_) {
        helper.process->kill();
    }
}

}  // namespace twinpath::exports
