#include "twinpath/disk.hpp"

#include "tools/host/directories.hpp"
#include "tools/stack/initiator_host.hpp"
#include "tools/stack/status_json.hpp"

namespace twinpath {
namespace {

constexpr Duration kShortestPathTimeout = 5ms;

Result<stack::InitiatorOptions> initiator_options(const DiskOptions& options) {
    if (options.paths.empty()) {
        return Error{Errc::invalid_argument, "there is no path; give one as [LOCAL_IP,]TARGET_IP"};
    }
    if (options.path_timeout && *options.path_timeout < kShortestPathTimeout) {
        return Error{Errc::invalid_argument, "the path timeout is too short; give 5ms or more"};
    }
    stack::InitiatorOptions initiator;
    for (const std::string& path : options.paths) {
        TWINPATH_ASSIGN(initiator.paths.emplace_back(), stack::PathSpec::parse(path));
    }
    TWINPATH_ASSIGN(initiator.hcas.provider, host::parse_provider(options.provider));
    TWINPATH_ASSIGN(initiator.multipath.policy, mpio::parse_policy(options.policy));
    TWINPATH_ASSIGN(initiator.multipath.fence, mpio::parse_fence_method(options.fence));
    initiator.multipath.read_only = options.read_only;
    initiator.multipath.path_timeout = options.path_timeout;
    initiator.multipath.no_path_timeout = options.no_path_timeout;
    TWINPATH_ASSIGN(initiator.state_directory,
                    options.state_directory ? host::private_directory(*options.state_directory)
                                            : host::state_directory());
    return initiator;
}

}  // namespace

struct Disk::Stack {
    std::unique_ptr<stack::InitiatorHost> host;
    mpio::Disk* disk = nullptr;
};

Result<std::unique_ptr<Disk>> Disk::open(EventLoop& loop, const DiskOptions& options) {
    const Result<stack::InitiatorOptions> initiator = initiator_options(options);
    TWINPATH_TRY(initiator);
    auto stack = std::make_unique<Stack>();
    TWINPATH_ASSIGN(stack->host, stack::InitiatorHost::create(loop, *initiator));
    TWINPATH_ASSIGN(stack->disk,
                    stack->host->disks().wait_for({options.disk}, options.connect_timeout,
                                                  [] { return false; }));
    return std::unique_ptr<Disk>(new Disk(std::move(stack)));
}

Disk::Disk(std::unique_ptr<Stack> stack) : stack_(std::move(stack)) {}

Disk::~Disk() {
    stack_->host->multipath().shut_down();
}

const std::string& Disk::wwid() const {
    return stack_->disk->wwid();
}

Geometry Disk::geometry() const {
    return stack_->disk->geometry();
}

void Disk::submit(Request& request) {
    stack_->disk->submit(request);
}

mpio::CacheLosses Disk::cache_losses() const {
    return stack_->disk->cache_losses();
}

std::string Disk::status_json() const {
    return stack::status_json(*stack_->host);
}

}  // namespace twinpath
