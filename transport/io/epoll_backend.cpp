#include "transport/io/epoll_backend.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <sys/uio.h>

#include <cerrno>
#include <utility>

namespace twinpath {
namespace {

static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLERR == EPOLLERR &&
              POLLHUP == EPOLLHUP && POLLRDHUP == EPOLLRDHUP);

constexpr size_t kMaxReports = 256;
constexpr uint64_t kWorkDoneReport = UINT64_MAX;
constexpr uint64_t kAlarmReport = UINT64_MAX - 1;
constexpr int kUntilAReport = -1;
constexpr unsigned kSerialShift = 32;
constexpr int kNotYet = -EAGAIN;

// What a request waits for. Empty if it is not of a kind that epoll can help with.
std::optional<io::Poll> readiness_for(const io::Request& request) {
    using Readiness = std::optional<io::Poll>;
    const io::ForEachKind readiness{
        [](const io::Poll& poll) { return Readiness(poll); },
        [](const io::Receive& receive) { return Readiness({receive.socket, POLLIN}); },
        [](const io::ReceiveMessage& receive) { return Readiness({receive.socket, POLLIN}); },
        [](const io::Send& send) { return Readiness({send.socket, POLLOUT}); },
        [](const io::SendMessage& send) { return Readiness({send.socket, POLLOUT}); },
        [](const auto&) { return Readiness(); }};
    return std::visit(readiness, request);
}

// Only a read from the page cache can be told not to wait.
int read_if_cached(const io::Read& read) {
    if (read.may_block || read.caching == io::Caching::direct) {
        return kNotYet;
    }
    const iovec buffer{read.buffer.data(), read.buffer.size()};
    const ssize_t size =
        preadv2(read.file, &buffer, 1, static_cast<off_t>(read.offset), RWF_NOWAIT);
    // Some kernels give 0 where they would have had to wait.
    return size > 0 ? static_cast<int>(size) : kNotYet;
}

int try_without_waiting(const io::Request& request) {
    constexpr int kFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
    const io::ForEachKind attempt{
        [](const io::Receive& in) {
            return io::result_of(recv(in.socket, in.buffer.data(), in.buffer.size(), MSG_DONTWAIT));
        },
        [](const io::ReceiveMessage& in) {
            return io::result_of(recvmsg(in.socket, in.message, MSG_DONTWAIT));
        },
        [](const io::Send& out) {
            return io::result_of(send(out.socket, out.data.data(), out.data.size(), kFlags));
        },
        [](const io::SendMessage& out) {
            return io::result_of(sendmsg(out.socket, out.message, kFlags));
        },
        [](const io::Read& read) { return read_if_cached(read); },
        [](const io::DriverCommand&) { return -EOPNOTSUPP; },
        [](const io::ReceiveMessages&) { return -EOPNOTSUPP; },
        [](const auto&) { return kNotYet; }};
    return std::visit(attempt, request);
}

}  // namespace

Result<std::unique_ptr<EpollBackend>> EpollBackend::open() {
    Result<Doorbell> work_done = Doorbell::create();
    TWINPATH_TRY(work_done);
    FileDescriptor epoll(epoll_create1(EPOLL_CLOEXEC));
    FileDescriptor alarm(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
    const auto add = [&](int fd, epoll_event interest) {
        return epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &interest) == 0;
    };
    if (!epoll || !alarm || !add(work_done->fd(), {EPOLLIN, {.u64 = kWorkDoneReport}}) ||
        !add(alarm.get(), {EPOLLIN | EPOLLET, {.u64 = kAlarmReport}})) {
        return system_error(errno, "cannot use epoll", "raise the limit on open files");
    }
    return std::unique_ptr<EpollBackend>(
        new EpollBackend(std::move(epoll), std::move(alarm), *std::move(work_done)));
}

EpollBackend::EpollBackend(FileDescriptor epoll, FileDescriptor alarm, Doorbell work_done)
    : epoll_(std::move(epoll)),
      alarm_(std::move(alarm)),
      workers_(std::move(work_done),
               [this](IoOperation& operation, int result) { finish(operation, result); }) {}

void EpollBackend::submit() {
    while (!started_.empty()) {
        begin(take_front(started_));
    }
}

void EpollBackend::exchange() {
    submit();
    if (!std::exchange(has_just_gathered_, false)) {
        gather();
    }
}

void EpollBackend::wait(std::optional<Duration> limit) {
    submit();
    const bool sleeps = !has_results() && limit != Duration::zero();
    if (sleeps && limit) {
        ring_alarm_within(*limit);
    }
    gather(sleeps ? kUntilAReport : 0);
}

// epoll_wait() counts in milliseconds, and filters that are older than epoll_pwait2() refuse that.
void EpollBackend::ring_alarm_within(Duration limit) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    if (!alarm_at_ || deadline < *alarm_at_) {
        const itimerspec once{.it_value = {.tv_sec = limit / 1s, .tv_nsec = (limit % 1s).count()}};
        timerfd_settime(alarm_.get(), 0, &once, nullptr);
        alarm_at_ = deadline;
    }
}

bool EpollBackend::peek() {
    submit();
    gather();
    has_just_gathered_ = has_results();
    return has_just_gathered_;
}

void EpollBackend::interrupt(IoOperation& operation) {
    if (operation.is_linked() || workers_.take_back(operation)) {
        finish(operation, -ECANCELED);
    }
}

void EpollBackend::withdraw(IoOperation& operation) {
    interrupt(operation);
    while (is_under_way(operation)) {
        workers_.await_results();
    }
}

void EpollBackend::begin(IoOperation& operation) {
    if (const int result = try_without_waiting(operation.request()); result != kNotYet) {
        finish(operation, result);
    } else if (const std::optional<io::Poll> awaited = readiness_for(operation.request())) {
        Waiters& waiters = waiters_[awaited->fd];
        waiters.operations.push_back(operation);
        watch(awaited->fd, waiters);
    } else {
        workers_.take_on(operation);
    }
}

void EpollBackend::finish(IoOperation& operation, int result) {
    operation.unlink();
    complete({&operation, result});
}

void EpollBackend::watch(int fd, Waiters& waiters) {
    const uint64_t name = uint64_t{++waiters.serial} << kSerialShift | static_cast<uint32_t>(fd);
    epoll_event interest{.events = EPOLLONESHOT, .data = {.u64 = name}};
    for (const IoOperation& operation : waiters.operations) {
        interest.events |= readiness_for(operation.request()).value_or(io::Poll{}).events;
    }
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &interest) == 0 ||
        (errno == ENOENT && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &interest) == 0)) {
        return;
    }
    // epoll refuses a file that is always ready, such as a regular one.
    const int result =
        errno == EPERM ? static_cast<int>(interest.events & (POLLIN | POLLOUT)) : -errno;
    while (!waiters.operations.empty()) {
        finish(waiters.operations.front(), result);
    }
}

void EpollBackend::gather(int timeout) {
    std::array<epoll_event, kMaxReports> reports;
    const int count = epoll_wait(epoll_.get(), reports.data(), reports.size(), timeout);
    for (const epoll_event& report : std::span(reports).first(std::max(count, 0))) {
        const uint64_t name = report.data.u64;
        if (name == kWorkDoneReport) {
            workers_.collect_results();
        } else if (name == kAlarmReport) {
            alarm_at_.reset();
        } else {
            on_ready(static_cast<int>(name), static_cast<uint32_t>(name >> kSerialShift),
                     report.events);
        }
    }
}

void EpollBackend::on_ready(int fd, uint32_t serial, uint32_t events) {
    Waiters& waiters = waiters_[fd];
    if (serial != waiters.serial) {
        return;
    }
    for (auto next = waiters.operations.begin(); next != waiters.operations.end();) {
        IoOperation& operation = *next++;
        const io::Request& request = operation.request();
        const int awaited = readiness_for(request).value_or(io::Poll{}).events | POLLERR | POLLHUP;
        if (const int occurred = static_cast<int>(events) & awaited; occurred != 0) {
            const bool is_poll = std::holds_alternative<io::Poll>(request);
            if (const int result = is_poll ? occurred : try_without_waiting(request);
                result != kNotYet) {
                finish(operation, result);
            }
        }
    }
    if (!waiters.operations.empty()) {
        watch(fd, waiters);
    }
}

}  // namespace twinpath
