#include "tools/fio/stack.hpp"

namespace twinpath::fio {

Result<std::unique_ptr<Stack>> Stack::open(EventLoop& loop, const Settings& settings) {
    std::unique_ptr<Stack> stack(new Stack(loop, settings.connect_timeout));
    TWINPATH_ASSIGN(stack->host_, stack::InitiatorHost::create(loop, settings.initiator));
    if (settings.control_path) {
        TWINPATH_ASSIGN(stack->control_,
                        host::ControlServer::create(
                            loop, *settings.control_path,
                            std::bind_front(&stack::InitiatorHost::handle, stack->host_.get())));
    }
    return stack;
}

Result<std::vector<mpio::BlockDevice*>> Stack::wait_for_disks(std::span<const std::string> names) {
    std::vector<mpio::BlockDevice*> disks;
    for (const std::string& name : names) {
        TWINPATH_ASSIGN(disks.emplace_back(),
                        host_->disks().wait_for({name}, connect_timeout_, [] { return false; }));
    }
    return disks;
}

}  // namespace twinpath::fio
