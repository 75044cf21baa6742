#include "tools/export/block/helper_process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "transport/io/log.hpp"

namespace twinpath::exports {
namespace {

// The channel is the helper's standard input and output. A reply is one packet: kSuccess,
// kWarning, kNews or an Errc, then text.
constexpr char kSuccess = 0x7f;
constexpr char kWarning = 0x7e;
constexpr char kNews = 0x7d;
constexpr size_t kMaxReply = 16384;

int run_body(const std::function<void()>& body) {
    prctl(PR_SET_NAME, "twinpath-disk");
    // A service manager signals every process. The order of stopping is the parent's to decide.
    std::signal(SIGINT, SIG_IGN);
    std::signal(SIGTERM, SIG_IGN);
    body();
    return 0;
}

void send_to_parent(char kind, const std::string& text) {
    const std::string packet = kind + text;
    send(STDOUT_FILENO, packet.data(), packet.size(), MSG_NOSIGNAL);
}

}  // namespace

Result<std::unique_ptr<HelperProcess>> HelperProcess::start(EventLoop& loop,
                                                            const std::function<void()>& body,
                                                            ReplyHandler on_reply,
                                                            std::function<void()> on_exit) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) < 0) {
        return system_error(errno, "cannot create a socket", "raise the limit on open files");
    }
    const FileDescriptor helpers_end(ends[0]);
    std::unique_ptr<HelperProcess> helper(
        new HelperProcess(loop, FileDescriptor(ends[1]), std::move(on_reply)));
    TWINPATH_ASSIGN(helper->process_,
                    tools::ChildProcess::fork(
                        loop,
                        {.stdin_fd = helpers_end.get(),
                         .stdout_fd = helpers_end.get(),
                         .own_process_group = true,
                         .parent_death_signal = SIGKILL},
                        [&] { return run_body(body); },
                        [self = helper.get(), handler = std::move(on_exit)](int /*status*/) {
                            self->deliver_replies();
                            handler();
                        }));
    return helper;
}

HelperProcess::HelperProcess(EventLoop& loop, FileDescriptor channel, ReplyHandler on_reply)
    : channel_(std::move(channel)),
      on_reply_(std::move(on_reply)),
      watcher_(loop, channel_.get(), [this] { deliver_replies(); }) {}

void HelperProcess::request(const Request& request) {
    send(channel_.get(), &request, sizeof(request), MSG_DONTWAIT | MSG_NOSIGNAL);
    process_->send_signal(SIGCONT);  // in case somebody has stopped it
}

void HelperProcess::deliver_replies() {
    std::array<char, kMaxReply> packet{};
    ssize_t size = 0;
    while ((size = recv(channel_.get(), packet.data(), packet.size(), MSG_DONTWAIT)) > 0) {
        std::string text(packet.data() + 1, size - 1);
        if (packet.front() == kSuccess) {
            on_reply_(std::move(text));
        } else if (packet.front() == kWarning) {
            log::write(log::Level::warning, text);
        } else if (packet.front() == kNews) {
            log::write(log::Level::info, text);
        } else {
            on_reply_(Error{static_cast<Errc>(packet.front()), std::move(text)});
        }
    }
    if (size == 0) {
        watcher_.stop();
    }
}

void HelperProcess::reply(const Result<std::string>& result) {
    if (result) {
        send_to_parent(kSuccess, *result);
    } else {
        send_to_parent(static_cast<char>(result.error().code), result.error().message);
    }
}

void HelperProcess::reply(const Result<void>& result) {
    reply(result ? Result<std::string>(std::string()) : result.error());
}

void HelperProcess::warn(const std::string& message) {
    send_to_parent(kWarning, message);
}

void HelperProcess::inform(const std::string& message) {
    send_to_parent(kNews, message);
}

bool HelperProcess::has_request() {
    pollfd query{.fd = STDIN_FILENO, .events = POLLIN};
    return poll(&query, 1, 0) > 0;
}

std::optional<HelperProcess::Request> HelperProcess::wait_for_request() {
    Request request;
    const ssize_t size = TEMP_FAILURE_RETRY(read(STDIN_FILENO, &request, sizeof(request)));
    return size == sizeof(request) ? std::optional(request) : std::nullopt;
}

void HelperProcess::outlive_parent() {
    prctl(PR_SET_PDEATHSIG, 0);
}

}  // namespace twinpath::exports
