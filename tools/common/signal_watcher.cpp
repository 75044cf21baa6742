#include "tools/common/signal_watcher.hpp"

#include <sys/signalfd.h>

#include <cerrno>
#include <csignal>

namespace twinpath::tools {

Result<std::unique_ptr<SignalWatcher>> SignalWatcher::create(EventLoop& loop,
                                                             const std::vector<int>& signals,
                                                             std::function<void()> on_signal) {
    sigset_t wanted;
    sigemptyset(&wanted);
    for (const int signal : signals) {
        sigaddset(&wanted, signal);
    }
    pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
    FileDescriptor queue(signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!queue) {
        return system_error(errno, "cannot watch for signals", "raise the limit on open files");
    }
    return std::unique_ptr<SignalWatcher>(
        new SignalWatcher(loop, std::move(queue), std::move(on_signal)));
}

SignalWatcher::SignalWatcher(EventLoop& loop, FileDescriptor queue, std::function<void()> on_signal)
    : queue_(std::move(queue)),
      watcher_(loop, queue_.get(), [this, on_signal = std::move(on_signal)] {
          signalfd_siginfo signal{};
          while (read(queue_.get(), &signal, sizeof(signal)) > 0) {
              on_signal();
          }
      }) {}

}  // namespace twinpath::tools
