#include "tools/export/block/helper_process.hpp"

#include <sys/socket.h>

#include "transport/io/bytes.hpp"
#include "transport/io/log.hpp"

namespace twinpath::exports {

using tools::Parcel;

// Not by its path, where an upgrade may have put a version that speaks differently.
tools::SpawnOptions own_program_as(const char* name, const FileDescriptor& channel) {
    return {.argv = {name},
            .program = "/proc/self/exe",
            .stdin_fd = channel.get(),
            .stdout_fd = STDERR_FILENO};
}

Result<std::unique_ptr<HelperProcess>> HelperProcess::start(EventLoop& loop, HelperJob job,
                                                            Parcel details, ReplyHandler on_reply,
                                                            std::function<void()> on_exit) {
    auto ends = tools::parcel_channel();
    TWINPATH_TRY(ends);
    tools::SpawnOptions options = own_program_as(kName, ends->first);
    options.own_process_group = true;
    if (job != HelperJob::write_out) {
        options.parent_death_signal = SIGKILL;
    }
    std::unique_ptr<HelperProcess> helper(
        new HelperProcess(loop, std::move(ends->second), std::move(on_reply)));
    const auto on_process_exit = [self = helper.get(), handler = std::move(on_exit)](int) {
        self->deliver_replies();
        handler();
    };
    TWINPATH_ASSIGN(helper->process_, tools::ChildProcess::spawn(loop, options, on_process_exit));
    helper->request(job, std::move(details));
    return helper;
}

HelperProcess::HelperProcess(EventLoop& loop, FileDescriptor channel, ReplyHandler on_reply)
    : channel_(std::move(channel)),
      on_reply_(std::move(on_reply)),
      watcher_(loop, channel_.get(), [this] { deliver_replies(); }) {}

HelperProcess::~HelperProcess() {
    if (process_) {
        process_->let_go();
    }
}

void HelperProcess::request(HelperJob job, Parcel details) {
    details.set_number("job", to_underlying(job)).send(channel_.get(), MSG_DONTWAIT);
    process_->send_signal(SIGCONT);  // in case somebody has stopped it
}

void HelperProcess::deliver_replies() {
    Parcel reply;
    Parcel::Transfer transfer{};
    while ((transfer = reply.receive(channel_.get(), MSG_DONTWAIT)) == Parcel::Transfer::done) {
        if (const std::optional<uint64_t> level = reply.find_number("log_level")) {
            log::write(static_cast<log::Level>(*level), reply.text("text"));
        } else if (const std::optional<uint64_t> code = reply.find_number("error")) {
            on_reply_(Error{static_cast<Errc>(*code), reply.text("text")});
        } else {
            on_reply_(reply);
        }
    }
    if (transfer == Parcel::Transfer::closed) {
        watcher_.stop();
    }
}

}  // namespace twinpath::exports
