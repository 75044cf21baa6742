#include <condition_variable>

#include "tools/fio/stack.hpp"
#include "tools/fio/stack_access.hpp"
#include "transport/io/loop_thread.hpp"

namespace twinpath::fio {
namespace {

// A stack and the thread that runs it.
class StackThread : Pinned {
public:
    static Result<std::shared_ptr<StackThread>> start(const Settings& settings) {
        auto self = std::make_shared<StackThread>();
        TWINPATH_ASSIGN(self->thread_, LoopThread::start("twinpath"));
        Result<std::unique_ptr<Stack>> opened = nullptr;
        self->thread_->call([&](EventLoop& loop) { opened = Stack::open(loop, settings); });
        TWINPATH_ASSIGN(self->stack_, opened);
        return self;
    }

    ~StackThread() {
        if (stack_) {
            thread_->call([this](EventLoop&) { stack_.reset(); });
        }
    }

    void post(std::function<void()> work) { thread_->post(std::move(work)); }

    void call(const std::function<void(Stack&)>& work) {
        thread_->call([&](EventLoop&) { work(*stack_); });
    }

private:
    std::unique_ptr<LoopThread> thread_;
    std::unique_ptr<Stack> stack_;
};

// Held while a stack starts or ends, so that a new one never finds its addresses still bound.
std::mutex stack_threads_mutex;
std::map<std::pair<OptionValues, IpAddress>, std::weak_ptr<StackThread>> stack_threads;

class SharedStack final : public StackAccess {
public:
    explicit SharedStack(std::shared_ptr<StackThread> thread) : thread_(std::move(thread)) {
        thread_->call(
            [this](Stack& stack) { hand_back_.emplace(stack.loop(), [this] { hand_back(); }); });
    }

    ~SharedStack() override {
        thread_->call([this](Stack&) { hand_back_.reset(); });
        const std::scoped_lock lock(stack_threads_mutex);
        thread_.reset();
    }

    Result<std::vector<mpio::BlockDevice*>> wait_for_disks(
        std::span<const std::string> names) override {
        std::optional<Result<std::vector<mpio::BlockDevice*>>> disks;
        thread_->call([&](Stack& stack) { disks = stack.wait_for_disks(names); });
        return *std::move(disks);
    }

    void exchange(Ios& queued, Ios& completed, size_t wanted) override {
        std::unique_lock lock(mutex_);
        const bool must_wake_stack = to_stack_.empty() && !queued.empty();
        move_all(queued, to_stack_);
        if (must_wake_stack) {
            thread_->post([this] { submit(); });
        }
        if (wanted > 0) {
            has_completed_.wait_for(lock, kLongestWait, [&] { return to_job_.size() >= wanted; });
        }
        move_all(to_job_, completed);
    }

    void shut_down() override { thread_->call(&Stack::shut_down); }

    void complete(Io& io) override {
        completed_in_pass_.push_back(&io);
        hand_back_->schedule();
    }

private:
    static void move_all(Ios& from, Ios& to) {
        to.insert(to.end(), from.begin(), from.end());
        from.clear();
    }

    void submit() {
        const std::scoped_lock lock(mutex_);
        for (Io* io : to_stack_) {
            submit_to_disk(*io);
        }
        to_stack_.clear();
    }

    void hand_back() {
        {
            const std::scoped_lock lock(mutex_);
            move_all(completed_in_pass_, to_job_);
        }
        has_completed_.notify_one();
    }

    std::shared_ptr<StackThread> thread_;
    // Only for the stack's thread.
    Ios completed_in_pass_;
    std::optional<Deferred> hand_back_;

    std::mutex mutex_;
    std::condition_variable has_completed_;
    Ios to_stack_;
    Ios to_job_;
};

}  // namespace

Result<std::unique_ptr<StackAccess>> join_shared_stack(const Settings& settings) {
    const std::scoped_lock lock(stack_threads_mutex);
    // Settings that were moved have the same options, but other addresses.
    std::weak_ptr<StackThread>& known =
        stack_threads[{settings.stack_options, settings.initiator.paths.front().local}];
    std::shared_ptr<StackThread> thread = known.lock();
    if (!thread) {
        TWINPATH_ASSIGN(thread, StackThread::start(settings));
        known = thread;
    }
    return std::make_unique<SharedStack>(std::move(thread));
}

}  // namespace twinpath::fio
