#include "tools/fio/roster.hpp"

#include <sys/mman.h>

#include "tools/fio/stack.hpp"

namespace twinpath::fio {
namespace {

// Never freed, since a signal handler may set it at any time.
Result<std::atomic<bool>*> make_flag_for_all_processes() {
    void* page = mmap(nullptr, sizeof(std::atomic<bool>), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) {
        return system_error(errno, "cannot map shared memory", "use fewer jobs");
    }
    return new (page) std::atomic<bool>(false);
}

}  // namespace

Result<JobPlan*> Roster::add(JobPlan plan) {
    TWINPATH_TRY(settle_addresses(plan));
    TWINPATH_ASSIGN(plan.is_interrupted, make_flag_for_all_processes());
    concurrent_.push_back(&plans_.emplace_back(std::move(plan)));
    return concurrent_.back();
}

// Only one HCA can have an address.
Result<void> Roster::settle_addresses(JobPlan& plan) {
    const auto rival = std::ranges::find_if(concurrent_, [&](const JobPlan* other) {
        return other->settings.shares_an_address_with(plan.settings);
    });
    if (rival == concurrent_.end()) {
        return {};
    }
    if (plan.settings.can_move()) {
        std::vector<const Settings*> others;
        others.reserve(concurrent_.size());
        for (const JobPlan* other : concurrent_) {
            others.push_back(&other->settings);
        }
        TWINPATH_ASSIGN(plan.settings, plan.settings.moved_clear_of(others));
        return {};
    }
    if (!plan.is_thread || !(*rival)->is_thread) {
        return Error{Errc::in_use,
                     "another job uses the same local address; add 'thread' to both so that they "
                     "share one initiator, or give each its own paths"};
    }
    if (plan.settings.stack_options != (*rival)->settings.stack_options) {
        return Error{Errc::in_use,
                     "another job uses the same local address with other engine options; make "
                     "them equal, or give each its own paths"};
    }
    plan.shares_stack = true;
    (*rival)->shares_stack = true;
    return {};
}

Result<std::vector<mpio::Geometry>> Roster::measure_disks(const JobPlan& plan) {
    std::vector<mpio::Geometry>& known = geometries_[{plan.settings.stack_options, plan.disks}];
    if (known.empty()) {
        // Whoever waits for the control socket means the job's own stack.
        Settings settings = plan.settings;
        settings.control_path.reset();
        const Result<std::unique_ptr<EventLoop>> loop = EventLoop::create();
        TWINPATH_TRY(loop);
        const Result<std::unique_ptr<Stack>> stack = Stack::open(**loop, settings);
        TWINPATH_TRY(stack);
        const auto disks = (*stack)->wait_for_disks(plan.disks);
        TWINPATH_TRY(disks);
        for (const mpio::BlockDevice* disk : *disks) {
            known.push_back(disk->geometry());
        }
    }
    return known;
}

}  // namespace twinpath::fio
