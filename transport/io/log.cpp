#include "transport/io/log.hpp"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <memory>
#include <string>
#include <thread>

#include "transport/io/blocked_signals.hpp"
#include "transport/io/bytes.hpp"
#include "transport/io/time.hpp"

namespace twinpath::log {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMaxBacklog = 256 * kKiB;
constexpr Duration kFlushPatience = 500ms;
// For each level but debug.
constexpr int kBurstLines = 200;
constexpr Duration kLineInterval = 100ms;

// All in the order of the enumerators.
constexpr std::array kSpdlogLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                   spdlog::level::err, spdlog::level::off};

void write_to_stderr(std::string_view text) {
    while (!text.empty()) {
        const ssize_t written = ::write(STDERR_FILENO, text.data(), text.size());
        if (written > 0) {
            text.remove_prefix(written);
        } else if (errno == EAGAIN) {
            pollfd room{.fd = STDERR_FILENO, .events = POLLOUT};
            poll(&room, 1, -1);
        } else if (errno != EINTR) {
            return;
        }
    }
}

// Text on its way to standard error, which a thread of its own waits for. spdlog's asynchronous
// logger would not do: it joins its thread at exit, so a full pipe would keep the process alive.
class Backlog {
public:
    // Returns false if there is no room.
    bool add(std::string_view line) {
        const std::lock_guard lock(mutex_);
        if (waiting_.size() + line.size() > kMaxBacklog) {
            return false;
        }
        waiting_ += line;
        changed_.notify_all();
        return true;
    }

    // Returns false if standard error has not taken it all.
    bool flush() {
        std::unique_lock lock(mutex_);
        return changed_.wait_for(lock, kFlushPatience,
                                 [this] { return waiting_.empty() && !is_writing_; });
    }

    void close() {
        const std::lock_guard lock(mutex_);
        is_closed_ = true;
        changed_.notify_all();
    }

    void write_until_closed() {
        std::unique_lock lock(mutex_);
        for (;;) {
            changed_.wait(lock, [this] { return !waiting_.empty() || is_closed_; });
            if (waiting_.empty()) {
                return;
            }
            const std::string text = std::exchange(waiting_, {});
            is_writing_ = true;
            lock.unlock();
            write_to_stderr(text);
            lock.lock();
            is_writing_ = false;
            changed_.notify_all();
        }
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::string waiting_;
    bool is_writing_ = false;
    bool is_closed_ = false;
};

// Drops lines that come too fast or that find no room, and says how many with the next one.
class PatientSink final : public spdlog::sinks::base_sink<std::mutex> {
public:
    PatientSink() {
        const BlockedSignals blocked;
        writer_ = std::thread([backlog = backlog_] { backlog->write_until_closed(); });
    }

    ~PatientSink() override {
        backlog_->close();
        if (backlog_->flush()) {
            writer_.join();
        } else {
            writer_.detach();
        }
    }

    void wait_until_written() { backlog_->flush(); }

private:
    struct Allowance {
        Clock::time_point spent_until;
        uint64_t dropped = 0;
    };

    void sink_it_(const spdlog::details::log_msg& message) override {
        Allowance& allowance = allowances_.at(message.level);
        const Clock::time_point now = Clock::now();
        const Clock::time_point spent_until = std::max(allowance.spent_until, now) + kLineInterval;
        const bool is_too_fast = message.level != spdlog::level::debug &&
                                 spent_until - now > kBurstLines * kLineInterval;
        if (is_too_fast || !backlog_->add(line_for(message, allowance.dropped))) {
            ++allowance.dropped;
        } else {
            allowance = {spent_until};
        }
    }

    void flush_() override {}

    std::string line_for(const spdlog::details::log_msg& message, uint64_t dropped) {
        spdlog::memory_buf_t formatted;
        formatter_->format(message, formatted);
        std::string line(formatted.data(), formatted.size());
        if (dropped > 0) {
            line.insert(line.size() - 1, fmt::format(" ({} earlier lines dropped)", dropped));
        }
        if (in_colour_ && message.level >= spdlog::level::warn) {
            line.insert(message.color_range_end, "\x1b[m");
            line.insert(message.color_range_start,
                        message.level == spdlog::level::warn ? "\x1b[1;33m" : "\x1b[1;31m");
        }
        return line;
    }

    bool in_colour_ = takes_colour(STDERR_FILENO);
    std::array<Allowance, spdlog::level::n_levels> allowances_;
    std::shared_ptr<Backlog> backlog_ = std::make_shared<Backlog>();
    std::thread writer_;
};

struct Log {
    Log(std::string_view name, Level level) : logger(std::string(name), sink) {
        logger.set_pattern("%H:%M:%S.%e %n %^%l%$: %v");
        logger.set_level(kSpdlogLevels.at(to_underlying(level)));
    }

    // A forked child has no writing thread, and may have been born with the locks held.
    bool is_inherited() const { return getpid() != owner; }

    pid_t owner = getpid();
    std::shared_ptr<PatientSink> sink = std::make_shared<PatientSink>();
    spdlog::logger logger;
};

struct CloseOwnLog {
    void operator()(const Log* log) const {
        if (!log->is_inherited()) {
            delete log;
        }
    }
};

// Null until configure(): a library stays quiet unless its program asks for a log.
std::unique_ptr<Log, CloseOwnLog> current_log;
std::function<void(Level, std::string_view)> redirected_to;

}  // namespace

std::string_view name_of(Level level) {
    return kLevelNames.at(to_underlying(level));
}

void write(Level level, std::string_view message) {
    if (redirected_to) {
        return redirected_to(level, message);
    }
    const spdlog::level::level_enum severity = kSpdlogLevels.at(to_underlying(level));
    if (!current_log || !current_log->logger.should_log(severity)) {
        return;
    }
    if (current_log->is_inherited()) {
        return write_to_stderr(fmt::format("{}: {}\n", name_of(level), message));
    }
    current_log->logger.log(severity, spdlog::string_view_t(message.data(), message.size()));
}

void configure(std::string_view name, Level level) {
    current_log.reset(level == Level::off ? nullptr : new Log(name, level));
}

void flush() {
    if (current_log && !current_log->is_inherited()) {
        current_log->sink->wait_until_written();
    }
}

void redirect(std::function<void(Level, std::string_view)> sink) {
    redirected_to = std::move(sink);
}

bool takes_colour(int fd) {
    const char* terminal = std::getenv("TERM");
    return isatty(fd) != 0 && std::getenv("NO_COLOR") == nullptr && terminal != nullptr &&
           std::string_view(terminal) != "dumb";
}

}  // namespace twinpath::log
