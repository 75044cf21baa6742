#include "transport/ibverbs/device.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "transport/ibverbs/context.hpp"
#include "transport/io/log.hpp"

namespace twinpath::ibverbs {
namespace {

constexpr Duration kTimeToWindUp = 100ms;
constexpr Duration kReturnCheckInterval = 250ms;

}  // namespace

Result<std::shared_ptr<verbs::Device>> open_device(EventLoop& loop, const IpAddress& local,
                                                   const DeviceOptions& options) {
    if (options.dscp > verbs::kMaxDscp) {
        return Error{Errc::invalid_argument, "the DSCP is too large; give 0 to 63"};
    }
    Result<Attachment> attachment = Attachment::find(local);
    TWINPATH_TRY(attachment);
    return std::make_shared<Device>(loop, options, *std::move(attachment));
}

Device::Device(EventLoop& loop, const DeviceOptions& options, Attachment attachment)
    : loop_(loop),
      address_(attachment.address()),
      options_(options),
      attachment_(std::move(attachment)),
      attributes_(attachment_->attributes()),
      traits_(attachment_->traits()),
      next_look_(loop, [this] { look_for_return(); }) {}

Result<const Attachment*> Device::attachment() const {
    if (presence_ != Presence::present) {
        return device_has_gone(address_);
    }
    return &*attachment_;
}

verbs::PortAttributes Device::query_port() const {
    return presence_ == Presence::present
               ? attachment_->query_port()
               : verbs::PortAttributes{.state = verbs::PortState::down, .address = address_};
}

Result<IpAddress> Device::query_gid(uint32_t index) const {
    TWINPATH_TRY(attachment());
    return attachment_->query_gid(index);
}

Result<std::unique_ptr<verbs::Context>> Device::open_ca(const verbs::OpenOptions& options) {
    return Context::open(shared_from_this(), Privilege::full, options);
}

Result<std::unique_ptr<verbs::Context>> Device::um_open_ca(const verbs::OpenOptions& options) {
    return Context::open(shared_from_this(), Privilege::user, options);
}

verbs::DeviceUsage Device::usage() const {
    verbs::DeviceUsage usage = live_objects_;
    usage.memory_regions = regions_.size();
    usage.dma_mappings = dma_adapter_.live_mappings();
    return usage;
}

std::vector<verbs::Counter> Device::counters() const {
    std::vector<verbs::Counter> counters{{"registrations", tallies_.registrations},
                                         {"registrations_refused", tallies_.refused_registrations},
                                         {"staging_waits", tallies_.waits_for_memory},
                                         {"window_binds", tallies_.window_binds}};
    if (presence_ == Presence::present) {
        std::ranges::move(attachment_->counters(), std::back_inserter(counters));
    }
    std::ranges::sort(counters, {}, &verbs::Counter::name);
    return counters;
}

Result<Owned<ibv_mr>> Device::register_memory(ibv_pd& domain, Bytes memory, uint64_t address,
                                              unsigned access) {
    Owned<ibv_mr> region(ibv_reg_mr_iova2(&domain, memory.data(), memory.size(), address, access));
    if (region) {
        ++tallies_.registrations;
        return region;
    }
    const int error = errno;
    ++tallies_.refused_registrations;
    return refusal(error, memory.size(), "cannot register memory",
                   error == ENOMEM ? "raise the limit on locked memory (ulimit -l)" : "");
}

Error Device::refusal(int error_number, size_t wanted, std::string_view action,
                      std::string_view next_step) {
    if (error_number == ENOMEM) {
        LockedMemory::of_process().note_refusal(wanted, loop_.now());
    }
    return system_error(error_number, action, next_step);
}

void Device::note_removal() {
    if (presence_ != Presence::present) {
        return;
    }
    log::warning("the RDMA device {} has gone; waiting for one with the address {}",
                 attributes_.model, address_.to_string());
    presence_ = Presence::leaving;
    for (Follower& follower : followers_) {
        follower.on_device_leaving();
    }
    next_look_.arm_after(kTimeToWindUp);
}

void Device::let_go() {
    presence_ = Presence::gone;
    for (Follower& follower : followers_) {
        follower.on_device_gone();
    }
    attachment_.reset();
}

void Device::look_for_return() {
    let_go();
    Attachment::close_removed_devices();
    Result<Attachment> found = Attachment::find(address_);
    if (found && take_up(*std::move(found))) {
        return log::info("the RDMA device {} is back", attributes_.model);
    }
    let_go();
    next_look_.arm_after(kReturnCheckInterval);
}

// The GUID stays, even for another adapter: port IDs, and so a target's ACLs, follow from it.
Result<void> Device::take_up(Attachment attachment) {
    const verbs::Guid guid = attributes_.ca_guid;
    attributes_ = attachment.attributes();
    attributes_.ca_guid = guid;
    traits_ = attachment.traits();
    attachment_ = std::move(attachment);
    presence_ = Presence::present;
    for (Follower& follower : followers_) {
        TWINPATH_TRY(follower.on_device_back());
    }
    return {};
}

}  // namespace twinpath::ibverbs
