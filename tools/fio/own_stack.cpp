#include "tools/fio/stack.hpp"
#include "tools/fio/stack_access.hpp"

namespace twinpath::fio {
namespace {

class OwnStack final : public StackAccess {
public:
    OwnStack(std::unique_ptr<EventLoop> loop, std::unique_ptr<Stack> stack)
        : loop_(std::move(loop)),
          stack_(std::move(stack)),
          submit_(*loop_, [this] { submit(); }),
          patience_(*loop_, [] {}) {}

    Result<std::vector<mpio::BlockDevice*>> wait_for_disks(
        std::span<const std::string> names) override {
        return stack_->wait_for_disks(names);
    }

    void exchange(Ios& queued, Ios& completed, size_t wanted) override {
        // The loop's clock has stood still since the last call, so requests start in its next pass.
        queued_ = &queued;
        completed_ = &completed;
        if (!queued.empty()) {
            submit_.schedule();
        }
        const size_t goal = completed.size() + wanted;
        loop_->run_once();
        if (completed.size() >= goal) {
            return;
        }
        if (!patience_.armed()) {
            patience_.arm_after(kLongestWait);
        }
        loop_->run_until([this, goal] { return completed_->size() >= goal || !patience_.armed(); });
    }

    void shut_down() override { stack_->shut_down(); }
    void complete(Io& io) override { completed_->push_back(&io); }

private:
    void submit() {
        for (Io* io : *queued_) {
            submit_to_disk(*io);
        }
        queued_->clear();
    }

    std::unique_ptr<EventLoop> loop_;
    std::unique_ptr<Stack> stack_;
    Ios* queued_ = nullptr;
    Ios* completed_ = nullptr;
    Deferred submit_;
    Timer patience_;
};

}  // namespace

Result<std::unique_ptr<StackAccess>> open_own_stack(const Settings& settings) {
    Result<std::unique_ptr<EventLoop>> loop = EventLoop::create();
    TWINPATH_TRY(loop);
    Result<std::unique_ptr<Stack>> stack = Stack::open(**loop, settings);
    TWINPATH_TRY(stack);
    return std::make_unique<OwnStack>(*std::move(loop), *std::move(stack));
}

}  // namespace twinpath::fio
