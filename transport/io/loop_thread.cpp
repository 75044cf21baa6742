#include "transport/io/loop_thread.hpp"

#include <sys/prctl.h>

#include <csignal>
#include <future>

namespace twinpath {
namespace {

// A new thread inherits the mask, so no signal can reach it even as it starts.
class BlockedSignals : Pinned {
public:
    BlockedSignals() {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

}  // namespace

Result<std::unique_ptr<LoopThread>> LoopThread::start(const std::string& name) {
    std::unique_ptr<LoopThread> self(new LoopThread);
    const auto started = std::make_shared<std::promise<Result<void>>>();
    std::future<Result<void>> outcome = started->get_future();
    try {
        const BlockedSignals blocked;
        self->thread_ = std::thread(&LoopThread::run, self.get(), [started](Result<void> result) {
            started->set_value(std::move(result));
        });
    } catch (const std::system_error& error) {
        return system_error(error.code().value(), "cannot start a thread",
                            "use fewer, or raise the limit on processes");
    }
    pthread_setname_np(self->thread_.native_handle(), name.c_str());
    TWINPATH_TRY(outcome.get());
    return self;
}

LoopThread::~LoopThread() {
    if (mailbox_ != nullptr) {
        const std::scoped_lock lock(stop_mutex_);
        mailbox_->post([this] { is_stopping_ = true; });
    }
    if (thread_.joinable()) {
        thread_.join();
    }
}

void LoopThread::run(const std::function<void(Result<void>)>& report_start) {
    // Under memory pressure it must not wait for writes that need this very thread. Root only.
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
    const Result<std::unique_ptr<EventLoop>> loop = EventLoop::create();
    if (!loop) {
        return report_start(loop.error());
    }
    const Result<std::unique_ptr<Mailbox>> mailbox = Mailbox::create(**loop);
    if (!mailbox) {
        return report_start(mailbox.error());
    }
    loop_ = loop->get();
    mailbox_ = mailbox->get();
    report_start({});
    while (!is_stopping_) {
        loop_->run_until([this] { return is_stopping_ || !calls_.empty(); });
        for (const auto& call : std::exchange(calls_, {})) {
            call();
        }
    }
    const std::scoped_lock lock(stop_mutex_);
}

void LoopThread::call(const std::function<void(EventLoop&)>& work) {
    const auto done = std::make_shared<std::promise<void>>();
    const std::future<void> finished = done->get_future();
    mailbox_->post([this, &work, done] {
        calls_.emplace_back([this, &work, done] {
            work(*loop_);
            done->set_value();
        });
    });
    finished.wait();
}

}  // namespace twinpath
