#include "tools/export/keeper/keeper_link.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include "tools/export/block/helper_process.hpp"
#include "transport/io/log.hpp"

namespace twinpath::exports {
namespace {

constexpr Duration kShortestKeeperLife = 200ms;

}  // namespace

KeeperLink::KeeperLink(EventLoop& loop, keeper::Address address, keeper::Inheritance inheritance)
    : loop_(loop),
      address_(std::move(address)),
      entries_(std::move(inheritance.entries)),
      predecessor_(std::move(inheritance.connection)),
      replacement_(loop, [this] { replace_keeper(); }),
      room_poll_(loop, [this](int) { send_outbox(MSG_DONTWAIT); }) {
    // Only an attach with a state directory restarts, and it has started no child yet.
    if (address_.state_directory) {
        earlier_children_.emplace(loop);
    }
}

KeeperLink::~KeeperLink() {
    if (process_) {
        process_->let_go();
    }
}

void KeeperLink::put(const std::string& name, tools::Parcel entry, const keeper::Terms& terms) {
    terms.pack(entry);
    send(entries_[name] = entry.set("word", "put").set("name", name));
}

void KeeperLink::erase(const std::string& name) {
    if (entries_.erase(name) > 0) {
        send(tools::Parcel().set("word", "erase").set("name", name));
    }
}

Result<void> KeeperLink::take_charge() {
    if (listener_) {
        return {};
    }
    TWINPATH_ASSIGN(listener_, keeper::listen_at(address_));
    if (const Result<void> started = start_keeper(); !started) {
        unlink(std::exchange(listener_, std::nullopt)->path.c_str());
        return started.error();
    }
    if (std::exchange(predecessor_, nullptr)) {
        send_outbox(0);
    }
    return {};
}

Result<void> KeeperLink::start_keeper() {
    auto ends = tools::parcel_channel();
    TWINPATH_TRY(ends);
    const FileDescriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
    tools::SpawnOptions options = own_program_as(keeper::kName, ends->first);
    options.stdout_fd = options.stderr_fd = nothing.get();
    options.own_session = true;
    started_at_ = loop_.now();
    TWINPATH_ASSIGN(process_, tools::ChildProcess::spawn(loop_, options, [this](int) {
                        log::warning("the keeper process has ended; starting another");
                        process_.reset();
                        replacement_.arm_at(started_at_ + kShortestKeeperLife);
                    }));
    room_poll_.cancel();
    channel_ = std::move(ends->second);
    outbox_.clear();
    for (const auto& [name, entry] : entries_) {
        outbox_.push_back(entry);
    }
    send(tools::Parcel()
             .set("word", "commit")
             .set("socket_path", listener_->path)
             .set("state_directory", address_.state_directory)
             .set_descriptor("listener", listener_->socket)
             .set_descriptor("predecessor", predecessor_));
    return {};
}

void KeeperLink::replace_keeper() {
    if (const Result<void> started = start_keeper(); !started) {
        log::error("nothing would outlast this process: {}", started.error().message);
        replacement_.arm_after(5 * kShortestKeeperLife);
    }
}

void KeeperLink::send(tools::Parcel message) {
    if (process_) {
        outbox_.push_back(std::move(message));
        send_outbox(MSG_DONTWAIT);
    }
}

void KeeperLink::send_outbox(int flags) {
    for (; !outbox_.empty(); outbox_.pop_front()) {
        const tools::Parcel::Transfer transfer = outbox_.front().send(channel_.get(), flags);
        if (transfer == tools::Parcel::Transfer::would_block && !room_poll_.pending()) {
            room_poll_.start(io::Poll{channel_.get(), POLLOUT});
        }
        if (transfer != tools::Parcel::Transfer::done) {
            return;
        }
    }
}

void KeeperLink::dismiss() {
    replacement_.cancel();
    process_.reset();
    entries_.clear();
    outbox_.clear();
    if (listener_) {
        unlink(listener_->path.c_str());
    }
}

}  // namespace twinpath::exports
