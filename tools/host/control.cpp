#include "tools/host/control.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "tools/host/directories.hpp"
#include "tools/host/reexec.hpp"
#include "transport/io/files.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::host {
namespace {

constexpr size_t kMaxRequestSize = tools::RequestServer::kMaxRequestSize;
constexpr size_t kMaxReplySize = 64 * kMiB;
constexpr const char* kListenerName = "control";

Error request_too_long() {
    return {Errc::invalid_argument, "the request is too long; shorten it"};
}

}  // namespace

Result<std::unique_ptr<ControlServer>> ControlServer::create(EventLoop& loop,
                                                             const std::string& path,
                                                             Handler handler) {
    std::unique_ptr<ControlServer> server(new ControlServer(loop, std::move(handler)));
    const auto admit = std::bind_front(&tools::RequestServer::admit, &server->requests_);
    if (FileDescriptor inherited = take_inherited_descriptor(kListenerName)) {
        server->listener_ = tools::UnixListener::adopt(loop, std::move(inherited), admit);
        if (server->path() != path) {
            log::warning("the control socket stays at {} until this process is stopped",
                         quoted_text(server->path()));
        }
    } else {
        TWINPATH_ASSIGN(server->listener_, tools::UnixListener::create(loop, path, admit));
    }
    server->signpost_ = FileDescriptor(open(server->path().c_str(), O_PATH | O_CLOEXEC));
    return server;
}

void ControlServer::bequeath_listener(Bequest& bequest) {
    bequest.descriptors[kListenerName] = listener_->release();
}

ControlServer::ControlServer(EventLoop& loop, Handler handler)
    : handler_(std::move(handler)),
      requests_(loop, std::bind_front(&ControlServer::handle, this)) {}

void ControlServer::handle(std::string_view request, const tools::RequestServer::Reply& reply) {
    if (request.size() == kMaxRequestSize) {
        return reply(encode_reply(request_too_long()));
    }
    const std::optional<Words> words = decode_request(request);
    if (!words) {
        return reply(
            encode_reply(Error{Errc::invalid_argument,
                               "this is Twinpath's control socket; use the twinpath program"}));
    }
    handler_(*words,
             [reply](Result<std::string> result) { reply(encode_reply(std::move(result))); });
}

Result<std::string> silent_reply(const Result<void>& result) {
    TWINPATH_TRY(result);
    return std::string();
}

Result<std::string> default_control_path(std::string_view role) {
    const Result<std::string> directory = runtime_directory();
    TWINPATH_TRY(directory);
    return fmt::format("{}/{}-{}.control", *directory, role, getpid());
}

Result<std::string> find_control_path(const std::string& role) {
    for (const char* variable :
         {role == "target" ? "TWINPATH_TARGET_CONTROL" : "", "TWINPATH_CONTROL"}) {
        if (const char* named = std::getenv(variable); named != nullptr && *named != '\0') {
            return named;
        }
    }
    const Result<std::string> directory = runtime_directory();
    TWINPATH_TRY(directory);
    std::vector<std::string> running;
    std::error_code ignored;
    for (const auto& file : std::filesystem::directory_iterator(*directory, ignored)) {
        const std::string name = file.path().filename();
        if (name.starts_with(role) && name.ends_with(".control") &&
            tools::connect_unix(file.path())) {
            running.push_back(file.path());
        }
    }
    if (running.size() == 1) {
        return running.front();
    }
    if (running.empty()) {
        return Error{
            Errc::not_found,
            fmt::format("no {} of this user is running; start one, or name it with --control",
                        role.empty() ? "Twinpath" : role)};
    }
    std::ranges::sort(running);
    std::string message = "several instances are running; choose with --control from";
    for (const std::string& path : running) {
        message += " " + printable(path);
    }
    return Error{Errc::in_use, message};
}

// The server keeps the socket's file open with O_PATH, and connect() follows the link in /proc. So
// it needs no registry that a kill would leave behind.
std::optional<std::string> control_path_of(pid_t process) {
    const std::string directory = fmt::format("/proc/{}", process);
    if (!read_first_line(directory + "/comm").starts_with("twinpath")) {
        return std::nullopt;
    }
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory + "/fd", error);
         !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
        const char* link = entry->path().c_str();
        // Only a link that is open for nothing is followed, as a look at a disk's file can hang.
        if (struct stat status{}; lstat(link, &status) == 0 && (status.st_mode & S_IRWXU) == 0 &&
                                  stat(link, &status) == 0 && S_ISSOCK(status.st_mode)) {
            return link;
        }
    }
    return std::nullopt;
}

Result<std::string> send_control_request(const std::string& path, const Words& words,
                                         Duration timeout) {
    const std::string request = encode_request(words);
    if (request.size() >= kMaxRequestSize) {
        return request_too_long();
    }
    const Result<FileDescriptor> socket = tools::connect_unix(path);
    TWINPATH_TRY(socket);
    const timeval limit{.tv_sec = timeout / 1s};
    setsockopt(socket->get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
    send(socket->get(), request.data(), request.size(), MSG_NOSIGNAL);
    shutdown(socket->get(), SHUT_WR);

    std::string reply;
    std::array<char, 16 * kKiB> chunk{};
    ssize_t received = 0;
    // The end of an io_uring that this process has had interrupts a call that has a timeout.
    while (reply.size() < kMaxReplySize &&
           (received = TEMP_FAILURE_RETRY(recv(socket->get(), chunk.data(), chunk.size(), 0))) >
               0) {
        reply.append(chunk.data(), received);
    }
    if (received < 0 && errno == EAGAIN) {
        return Error{Errc::timed_out,
                     fmt::format("{} has not answered in {}; check that its process is not stopped",
                                 quoted_text(path), format_duration(timeout))};
    }
    if (reply.empty()) {
        return Error{Errc::unreachable,
                     "the process of " + quoted_text(path) +
                         " hung up before it answered; see whether it still runs"};
    }
    return decode_reply(reply).value_or(
        Error{Errc::malformed,
              quoted_text(path) + " gave no proper answer; check that it is a control socket"});
}

}  // namespace twinpath::host
