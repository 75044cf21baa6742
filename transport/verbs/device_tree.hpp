#pragma once

#include <map>

#include "transport/io/intrusive_list.hpp"
#include "transport/verbs/device.hpp"

// Plug and play: HCAs, the I/O units that each reaches, and their controllers. A node keeps its
// parent alive, so one that a subscriber holds stays whole after it has left the tree.
namespace twinpath::verbs {

struct HcaNode {
    DmaAdapter& dma_adapter() const;

    std::string name;
    std::shared_ptr<Device> device;
    std::unique_ptr<Context> context;  // privileged
    PortState port_state = PortState::down;
};

// An HCA has one port.
struct PortHandle {
    DmaAdapter& dma_adapter() const { return hca->dma_adapter(); }

    std::shared_ptr<HcaNode> hca;
};

struct IoUnitNode {
    std::shared_ptr<HcaNode> hca;
    Guid guid{};  // of its first controller
};

// One controller behind two HCAs is two objects, which share only the IOC GUID.
struct ControllerKey {
    auto operator<=>(const ControllerKey&) const = default;

    Guid ioc_guid{};
    Guid ca_guid{};
};

// Where one service of a controller is reached.
struct ControllerPath {
    bool operator==(const ControllerPath&) const = default;

    Endpoint portal;
    uint64_t id_extension = 0;
};

struct ControllerNode {
    // "hca0/<unit GUID>/<IOC GUID>"
    std::string location() const;

    std::shared_ptr<IoUnitNode> unit;
    ControllerKey key;
    std::string name;
    std::vector<ControllerPath> paths;
};

// What a sweep found of one controller.
struct ControllerReport {
    Guid guid{};
    std::string name;
    std::vector<uint64_t> id_extensions;
};

enum class PnpKind {
    hca_added,
    hca_removed,
    port_active,
    port_down,
    unit_added,
    unit_removed,
    controller_added,
    controller_removed,
    path_added,
    path_removed,
};

// The nodes run from the HCA down to the one that the event is about. A port event is about its
// HCA, and a path event about its controller.
struct PnpEvent {
    PnpKind kind = PnpKind::hca_added;
    std::shared_ptr<HcaNode> hca;
    std::shared_ptr<IoUnitNode> unit;
    std::shared_ptr<ControllerNode> controller;
    ControllerPath path;

    PortHandle port() const { return {hca}; }
};

// `object_context` is the subscriber's own for the node that the event is about: null at first,
// and kept until the node is removed. A handler must not change the tree or its subscriptions.
using PnpHandler = std::function<void(const PnpEvent& event, ConsumerContext& object_context)>;

// Receives events until it is destroyed.
class PnpSubscription : public ListHook, Pinned {
public:
    explicit PnpSubscription(PnpHandler handler) : handler_(std::move(handler)) {}

private:
    friend class DeviceTree;
    void deliver(const PnpEvent& event);

    PnpHandler handler_;
    std::map<const void*, ConsumerContext> contexts_;
};

// Parents are added before their children, and removed after them.
class DeviceTree : Pinned {
public:
    // Replays the present state as events before it returns.
    std::unique_ptr<PnpSubscription> subscribe(PnpHandler handler);

    Result<std::shared_ptr<HcaNode>> add_hca(const std::string& name,
                                             std::shared_ptr<Device> device);
    Result<void> remove_hca(std::string_view name);
    std::shared_ptr<HcaNode> find_hca(std::string_view name) const;
    bool contains(const std::shared_ptr<HcaNode>& hca) const;

    // Makes these the controllers that `hca` reaches at `portal`, and publishes the difference.
    // Does nothing for an HCA that has left the tree.
    void report(const std::shared_ptr<HcaNode>& hca, const Endpoint& portal,
                std::span<const ControllerReport> found);

    const std::vector<std::shared_ptr<HcaNode>>& hcas() const { return hcas_; }
    const std::vector<std::shared_ptr<IoUnitNode>>& units() const { return units_; }
    const std::map<ControllerKey, std::shared_ptr<ControllerNode>>& controllers() const {
        return controllers_;
    }

private:
    using PathFilter = std::function<bool(const ControllerNode&, const ControllerPath&)>;

    void on_hca_event(const std::shared_ptr<HcaNode>& hca, EventKind kind);
    std::shared_ptr<IoUnitNode> unit_for(const std::shared_ptr<HcaNode>& hca, Guid guid);
    void remove_paths(const HcaNode& hca, const PathFilter& is_gone);
    void remove_childless_nodes();
    void publish(const PnpEvent& event);

    std::vector<std::shared_ptr<HcaNode>> hcas_;
    std::vector<std::shared_ptr<IoUnitNode>> units_;
    std::map<ControllerKey, std::shared_ptr<ControllerNode>> controllers_;
    IntrusiveList<PnpSubscription> subscriptions_;
    // An HCA node may outlive the tree, so its event handler holds this weakly.
    std::shared_ptr<DeviceTree*> self_ = std::make_shared<DeviceTree*>(this);
};

}  // namespace twinpath::verbs
