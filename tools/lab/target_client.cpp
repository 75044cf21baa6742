#include "tools/lab/target_client.hpp"

#include <sys/socket.h>

#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

// Less than the command line waits for us, so that the user gets the real cause.
constexpr Duration kTargetAnswerPatience = 4s;
constexpr Duration kReconnectPause = 20ms;
constexpr size_t kLongestTargetReply = 16 * kMiB;  // the status of one with many LUNs
constexpr size_t kTargetReplyChunk = 16 * kKiB;

}  // namespace

TargetClient::TargetClient(EventLoop& loop, std::string control_path)
    : loop_(loop),
      control_path_(std::move(control_path)),
      obstacle_{Errc::timed_out, ""},
      attempt_(loop, [this] { connect(); }),
      deadline_(loop, [this] { finish(obstacle_); }) {}

void TargetClient::send(const host::Words& request, Done done) {
    requests_.push_back({host::encode_request(request), std::move(done)});
    start_next();
}

void TargetClient::start_next() {
    if (!requests_.empty() && !deadline_.armed()) {
        deadline_.arm_after(kTargetAnswerPatience);
        attempt_.arm_after(0s);
    }
}

void TargetClient::connect() {
    Result<FileDescriptor> connected = tools::connect_unix(control_path_);
    if (!connected) {
        obstacle_ = connected.error();
        return attempt_.arm_after(kReconnectPause);
    }
    obstacle_ = {Errc::timed_out, "the target has not answered in " +
                                      format_duration(kTargetAnswerPatience) +
                                      "; if it is frozen, clear that first"};
    socket_ = *std::move(connected);
    const std::string& bytes = requests_.front().bytes;
    ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    shutdown(socket_.get(), SHUT_WR);
    reply_.clear();
    watcher_.emplace(loop_, socket_.get(), [this] { receive(); });
}

void TargetClient::receive() {
    std::array<char, kTargetReplyChunk> chunk{};
    const ssize_t count = recv(socket_.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) {
        return;
    }
    reply_.append(chunk.data(), std::max<ssize_t>(count, 0));
    if (count > 0 && reply_.size() < kLongestTargetReply) {
        return;
    }
    // It ended without a word, so it is the next target that can answer.
    if (reply_.empty()) {
        watcher_.reset();
        return attempt_.arm_after(kReconnectPause);
    }
    const Result<std::string> reply = host::decode_reply(reply_).value_or(Error{
        Errc::malformed,
        quoted_text(control_path_) + " gave no proper answer; check that it is a control socket"});
    finish(reply ? reply : Error{reply.error().code, printable(reply.error().message)});
}

void TargetClient::finish(const Result<std::string>& result) {
    const Done done = std::move(requests_.front().done);
    requests_.pop_front();
    watcher_.reset();
    socket_.close();
    attempt_.cancel();
    deadline_.cancel();
    start_next();
    done(result);
}

}  // namespace twinpath::lab
