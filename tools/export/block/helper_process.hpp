#pragma once

#include <csignal>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "tools/common/child_process.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::exports {

// A copy of this process for work that blocks on our own disk. It shares none of our descriptors,
// and is killed when we die.
class HelperProcess : Pinned {
public:
    struct Request {
        enum class Kind : uint64_t { write_out, resume, release, grow };

        Kind kind = Kind::write_out;
        uint64_t size = 0;  // to grow to
    };
    using ReplyHandler = std::function<void(const Result<std::string>& reply)>;

    // All replies are delivered before `on_exit`, which alone may destroy the helper.
    static Result<std::unique_ptr<HelperProcess>> start(EventLoop& loop,
                                                        const std::function<void()>& body,
                                                        ReplyHandler on_reply,
                                                        std::function<void()> on_exit);

    // Ends the body's wait_for_request().
    void request(const Request& request);
    void kill() { process_->send_signal(SIGKILL); }

    // For the body.
    static void reply(const Result<std::string>& result);
    static void reply(const Result<void>& result);
    static void warn(const std::string& message);
    static void inform(const std::string& message);
    // Whether wait_for_request() would return at once.
    static bool has_request();
    // Empty once the parent has died.
    static std::optional<Request> wait_for_request();
    // From now on the parent's death does not kill the helper, which gets to clean up.
    static void outlive_parent();

private:
    HelperProcess(EventLoop& loop, FileDescriptor channel, ReplyHandler on_reply);
    void deliver_replies();

    FileDescriptor channel_;
    ReplyHandler on_reply_;
    ReadableWatcher watcher_;
    std::unique_ptr<tools::ChildProcess> process_;
};

}  // namespace twinpath::exports
