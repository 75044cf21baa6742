#include "tools/export/keeper/keeper.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <syslog.h>

#include "tools/common/acceptor.hpp"
#include "tools/common/memory_pressure.hpp"
#include "tools/common/signal_watcher.hpp"
#include "tools/export/block/kernel_disk.hpp"
#include "tools/export/keeper/protocol.hpp"
#include "tools/export/keeper/shared_memories.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

using tools::Parcel;

constexpr Duration kReviewInterval = 200ms;
constexpr timeval kPatienceWithClaimant{.tv_sec = 5};

class Keeper : Pinned {
public:
    Keeper(EventLoop& loop, FileDescriptor owner)
        : loop_(loop), review_(loop, [this] { review(); }) {
        adopt_owner(std::move(owner));
    }

    bool has_ended() const { return has_ended_; }

    // While there is an owner, the order of stopping is its to decide.
    void on_signal() {
        if (owner_) {
            listen_to_owner();  // which may have just ended
        }
        if (!owner_ && !has_ended_) {
            give_up("a signal ended the wait");
        }
    }

private:
    struct Claimant {
        FileDescriptor socket;
        std::optional<ReadableWatcher> watcher;
        bool has_claimed = false;
    };

    void adopt_owner(FileDescriptor socket) {
        owner_ = std::move(socket);
        owner_watcher_.emplace(loop_, owner_.get(), [this] { listen_to_owner(); });
        review_.cancel();
    }

    void listen_to_owner() {
        Parcel message;
        Parcel::Transfer transfer{};
        while ((transfer = message.receive(owner_.get(), MSG_DONTWAIT)) == Parcel::Transfer::done) {
            const std::string word = message.text("word");
            if (word == "put") {
                entries_[message.text("name")] = message;
            } else if (word == "erase") {
                entries_.erase(message.text("name"));
            } else if (word == "commit") {
                commit(message);
            } else if (word == "dismiss") {
                return end();
            }
        }
        if (transfer == Parcel::Transfer::closed) {
            // Before a commit, the entries are still the predecessor's to keep.
            has_ended_ = !acceptor_;
            owner_watcher_->stop();
            owner_.close();
            orphaned_at_ = loop_.now();
            review_.arm_after(0s);
        }
    }

    void commit(const Parcel& message) {
        socket_path_ = message.text("socket_path");
        state_directory_ = message.find("state_directory");
        acceptor_.emplace(
            loop_, FileDescriptor(fcntl(message.descriptor("listener")->get(), F_DUPFD_CLOEXEC, 0)),
            std::bind_front(&Keeper::admit, this));
        if (const tools::SharedDescriptor predecessor = message.descriptor("predecessor")) {
            Parcel().set("word", "dismiss").send(predecessor->get(), MSG_DONTWAIT);
        }
    }

    void admit(FileDescriptor socket) {
        fcntl(socket.get(), F_SETFL, 0);
        setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &kPatienceWithClaimant,
                   sizeof(kPatienceWithClaimant));
        const auto claimant = claimants_.emplace(claimants_.end());
        claimant->socket = std::move(socket);
        claimant->watcher.emplace(loop_, claimant->socket.get(),
                                  [this, claimant] { hear(claimant); });
    }

    void hear(std::list<Claimant>::iterator claimant) {
        Parcel claim;
        const Parcel::Transfer transfer = claim.receive(claimant->socket.get(), MSG_DONTWAIT);
        if (transfer == Parcel::Transfer::would_block) {
            return;
        }
        if (owner_) {
            listen_to_owner();  // for the marks that it has sent last
        }
        if (transfer == Parcel::Transfer::closed || !shares_mark_with(claim)) {
            claimants_.erase(claimant);
            return;
        }
        claimant->has_claimed = true;
        if (owner_) {
            ucred owner{};
            socklen_t length = sizeof(owner);
            getsockopt(owner_.get(), SOL_SOCKET, SO_PEERCRED, &owner, &length);
            Parcel()
                .set("word", "wait")
                .set_number("owner", owner.pid)
                .send(claimant->socket.get());
        }
        if (!owner_ && claim.number("version") != keeper::kVersion) {
            give_up("the new attach is of a version that cannot take over");
        } else if (!owner_) {
            review_.arm_after(0s);
        } else if (claim.number("version") != keeper::kVersion) {
            claimants_.erase(claimant);
        }
    }

    bool shares_mark_with(const Parcel& claim) const {
        const std::vector<std::string> marks = claim.list("marks");
        const auto has_one = [&](const std::vector<std::string>& own) {
            return std::ranges::find_first_of(own, marks) != own.end();
        };
        return has_one(marks_disposed_of_) || std::ranges::any_of(entries_, [&](const auto& entry) {
                   return has_one(keeper::Terms::unpack(entry.second).marks);
               });
    }

    void review() {
        if (has_ended_) {
            return;
        }
        review_.arm_after(kReviewInterval);
        // A successor could not fence without it.
        if (state_directory_ && access(state_directory_->c_str(), F_OK) < 0) {
            return give_up("the state directory has gone");
        }
        dispose_of([this](const Parcel& entry) { return is_overdue(entry); },
                   "no attach has taken over");
        if (std::ranges::none_of(entries_,
                                 [this](const auto& entry) { return is_of_worth(entry.second); })) {
            entries_.clear();
        }
        answer_claimants();
    }

    bool has_run_out(const keeper::Terms& terms) const {
        return terms.patience && loop_.now() - orphaned_at_ >= *terms.patience;
    }

    bool is_overdue(const Parcel& entry) const {
        const keeper::Terms terms = keeper::Terms::unpack(entry);
        return !terms.is_incidental && has_run_out(terms);
    }

    // An NBD client that connects again may ask for a flush of what it wrote before.
    bool is_of_worth(const Parcel& entry) const {
        const keeper::Terms terms = keeper::Terms::unpack(entry);
        const tools::SharedDescriptor file = entry.descriptor("memories");
        if (!file || has_run_out(terms)) {
            return !terms.is_incidental;
        }
        const Result<SharedMemories> memories = SharedMemories::open(file);
        return !memories || memories->has_unflushed_writes();
    }

    void give_up(const std::string& reason) {
        dispose_of([](const Parcel&) { return true; }, reason);
        answer_claimants();
    }

    void dispose_of(const std::function<bool(const Parcel&)>& is_due, const std::string& reason) {
        std::erase_if(entries_, [&](const auto& entry) {
            const bool due = is_due(entry.second);
            if (due && entry.second.descriptor("lock")) {
                std::ranges::copy(keeper::Terms::unpack(entry.second).marks,
                                  std::back_inserter(marks_disposed_of_));
                remove(DeviceRecord::unpack(entry.second), reason);
            }
            return due;
        });
    }

    void remove(DeviceRecord record, const std::string& reason) {
        const KernelDiskOptions& options = record.options;
        log::warning("{}; failing the I/O of {} and removing {}", reason, options.disk_name,
                     quoted_text(options.mount_dir.value_or(options.file.value_or(record.device))));
        const auto removal =
            removals_.insert(removals_.end(), KernelDisk::inherit(loop_, std::move(record), [] {}));
        (*removal)->stop(true, [this, removal](const Result<void>& removed) {
            if (!removed) {
                log::write(log::Level::error, removed.error().message);
            }
            removals_.erase(removal);
            if (removals_.empty()) {
                marks_disposed_of_.clear();
            }
            review_.arm_after(0s);
        });
    }

    void answer_claimants() {
        if (removals_.empty() && entries_.empty()) {
            return end();
        }
        const auto claimant = std::ranges::find_if(claimants_, &Claimant::has_claimed);
        if (claimant == claimants_.end()) {
            return;
        }
        if (!removals_.empty()) {
            Parcel().set("word", "wait").send(claimant->socket.get(), MSG_DONTWAIT);
            return;
        }
        claimant->watcher.reset();
        FileDescriptor socket = std::move(claimant->socket);
        claimants_.erase(claimant);
        if (std::ranges::all_of(entries_, [&](const auto& entry) {
                return entry.second.send(socket.get()) == Parcel::Transfer::done;
            })) {
            Parcel().set("word", "commit").send(socket.get());
            adopt_owner(std::move(socket));
        }
    }

    void end() {
        unlink(socket_path_.c_str());
        has_ended_ = true;
    }

    EventLoop& loop_;
    keeper::Entries entries_;
    std::vector<std::string> marks_disposed_of_;  // their claimants wait for the removal
    std::string socket_path_;
    std::optional<std::string> state_directory_;
    Instant orphaned_at_;
    bool has_ended_ = false;
    FileDescriptor owner_;  // closed while there is none
    std::optional<ReadableWatcher> owner_watcher_;
    std::optional<tools::Acceptor> acceptor_;
    std::list<Claimant> claimants_;
    std::list<std::unique_ptr<KernelDisk>> removals_;
    Timer review_;
};

}  // namespace

int run_keeper() {
    // It must keep nothing busy, and nobody waiting for a pipe or a lock that its owner was given.
    close_range(STDERR_FILENO + 1, ~0U, 0);
    std::signal(SIGHUP, SIG_IGN);
    std::signal(SIGUSR2, SIG_IGN);
    prctl(PR_SET_NAME, keeper::kName);
    std::ignore = chdir("/");
    FileDescriptor owner(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    dup2(STDERR_FILENO, STDIN_FILENO);
    openlog(keeper::kName, LOG_PID, LOG_DAEMON);
    log::redirect([](log::Level level, std::string_view text) {
        if (level != log::Level::debug) {
            syslog(level == log::Level::error ? LOG_ERR : LOG_WARNING, "%.*s",
                   static_cast<int>(text.size()), text.data());
        }
    });
    const Result<std::unique_ptr<EventLoop>> loop = EventLoop::create();
    if (!loop) {
        return 1;
    }
    tools::prepare_for_memory_pressure();
    Keeper keeper(**loop, std::move(owner));
    const auto signals =
        tools::SignalWatcher::create(**loop, {SIGINT, SIGTERM}, [&] { keeper.on_signal(); });
    (*loop)->run_until([&] { return !signals || keeper.has_ended(); });
    return 0;
}

}  // namespace twinpath::exports
