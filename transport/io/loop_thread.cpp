#include "transport/io/loop_thread.hpp"

#include <future>

#include "transport/io/blocked_signals.hpp"

namespace twinpath {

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
