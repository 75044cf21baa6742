#pragma once

#include "tools/target/options.hpp"
#include "tools/target/status.hpp"
#include "transport/io/scheduler_interface.hpp"
#include "transport/verbs/device.hpp"

namespace twinpath::target {

// One HCA of the target. It listens for logins and answers discovery.
class Port : Pinned {
public:
    struct Settings {
        Scheduler& scheduler;
        const TargetOptions& target;
        uint32_t index = 0;
        uint16_t service_port = 0;
        PortLimits limits;
        Bytes buffer_memory;
        std::function<void(Port&, std::unique_ptr<verbs::ConnectRequest>)> on_request;
        std::function<void(Port&)> on_removed;
    };

    static Result<std::unique_ptr<Port>> open(std::shared_ptr<verbs::Device> device,
                                              Settings settings);

    uint32_t index() const { return settings_.index; }
    const PortLimits& limits() const { return settings_.limits; }
    const verbs::DeviceAttributes& attributes() const { return device_->attributes(); }
    verbs::Context& context() const { return *context_; }
    verbs::ProtectionDomain& domain() const { return *domain_; }
    const verbs::MemoryRegion& buffers() const { return buffers_; }
    PortStatus status() const;

    // An empty region if this HCA should not, or cannot, read a store's contents in place.
    verbs::MemoryRegion register_contents(Bytes contents) const;

private:
    Port(std::shared_ptr<verbs::Device> device, Settings settings)
        : device_(std::move(device)),
          settings_(std::move(settings)),
          restart_(settings_.scheduler, [this] { restart(); }) {}

    Result<void> start();
    void restart();
    void on_datagram(const IpAddress& sender, const verbs::Mad& request);
    // Returns the status of the response.
    uint16_t describe_attribute(const verbs::MadHeader& request, Bytes data) const;

    std::shared_ptr<verbs::Device> device_;
    Settings settings_;
    bool is_removed_ = false;
    std::unique_ptr<verbs::Context> context_;
    std::unique_ptr<verbs::ProtectionDomain> domain_;
    verbs::MemoryRegion buffers_;
    std::unique_ptr<verbs::ManagementAgent> discovery_;
    std::unique_ptr<verbs::Listener> listener_;
    Timer restart_;
};

}  // namespace twinpath::target
