#include "transport/verbs/device_tree.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"

namespace twinpath::verbs {
namespace {

PnpEvent event_for(PnpKind kind, const std::shared_ptr<IoUnitNode>& unit) {
    return {kind, unit->hca, unit};
}

PnpEvent event_for(PnpKind kind, const std::shared_ptr<ControllerNode>& controller,
                   const ControllerPath& path = {}) {
    return {kind, controller->unit->hca, controller->unit, controller, path};
}

PnpEvent port_event_for(const std::shared_ptr<HcaNode>& hca) {
    return {hca->port_state == PortState::active ? PnpKind::port_active : PnpKind::port_down, hca};
}

const void* subject_of(const PnpEvent& event) {
    if (event.controller) {
        return event.controller.get();
    }
    if (event.unit) {
        return event.unit.get();
    }
    return event.hca.get();
}

bool offers(std::span<const ControllerReport> found, Guid guid, uint64_t id_extension) {
    return std::ranges::any_of(found, [&](const ControllerReport& report) {
        return report.guid == guid && std::ranges::count(report.id_extensions, id_extension) > 0;
    });
}

}  // namespace

DmaAdapter& HcaNode::dma_adapter() const {
    return **context->dma_adapter();
}

std::string ControllerNode::location() const {
    return fmt::format("{}/{}/{}", unit->hca->name, to_string(unit->guid), to_string(key.ioc_guid));
}

void PnpSubscription::deliver(const PnpEvent& event) {
    const void* subject = subject_of(event);
    handler_(event, contexts_[subject]);
    if (event.kind == PnpKind::hca_removed || event.kind == PnpKind::unit_removed ||
        event.kind == PnpKind::controller_removed) {
        contexts_.erase(subject);
    }
}

std::unique_ptr<PnpSubscription> DeviceTree::subscribe(PnpHandler handler) {
    auto subscription = std::make_unique<PnpSubscription>(std::move(handler));
    for (const auto& hca : hcas_) {
        subscription->deliver({PnpKind::hca_added, hca});
        subscription->deliver(port_event_for(hca));
    }
    for (const auto& unit : units_) {
        subscription->deliver(event_for(PnpKind::unit_added, unit));
    }
    for (const auto& [key, controller] : controllers_) {
        subscription->deliver(event_for(PnpKind::controller_added, controller));
        for (const ControllerPath& path : controller->paths) {
            subscription->deliver(event_for(PnpKind::path_added, controller, path));
        }
    }
    subscriptions_.push_back(*subscription);
    return subscription;
}

Result<std::shared_ptr<HcaNode>> DeviceTree::add_hca(const std::string& name,
                                                     std::shared_ptr<Device> device) {
    for (const auto& other : hcas_) {
        if (other->name == name ||
            other->device->attributes().ca_guid == device->attributes().ca_guid) {
            return Error{Errc::in_use, fmt::format("{} has that name or CA GUID already; use one "
                                                   "name and one address for each HCA",
                                                   other->name)};
        }
    }
    auto hca = std::make_shared<HcaNode>(HcaNode{.name = name, .device = std::move(device)});
    const auto on_event = [tree = std::weak_ptr(self_),
                           node = std::weak_ptr(hca)](const AsyncEvent& event) {
        if (const auto self = tree.lock()) {
            (*self)->on_hca_event(node.lock(), event.kind);
        }
    };
    TWINPATH_ASSIGN(hca->context,
                    hca->device->open_ca({.on_event = on_event, .outlives_removal = true}));
    hca->port_state = hca->device->query_port().state;
    hcas_.push_back(hca);
    publish({PnpKind::hca_added, hca});
    publish(port_event_for(hca));
    return hca;
}

Result<void> DeviceTree::remove_hca(std::string_view name) {
    const std::shared_ptr<HcaNode> hca = find_hca(name);
    if (!hca) {
        return Error{Errc::not_found,
                     "there is no HCA named " + quoted_text(name) + "; 'twinpath hca' lists them"};
    }
    remove_paths(*hca, [](const ControllerNode&, const ControllerPath&) { return true; });
    remove_childless_nodes();
    std::erase(hcas_, hca);
    publish({PnpKind::hca_removed, hca});
    return {};
}

std::shared_ptr<HcaNode> DeviceTree::find_hca(std::string_view name) const {
    const auto found = std::ranges::find(hcas_, name, &HcaNode::name);
    return found == hcas_.end() ? nullptr : *found;
}

bool DeviceTree::contains(const std::shared_ptr<HcaNode>& hca) const {
    return std::ranges::count(hcas_, hca) > 0;
}

void DeviceTree::on_hca_event(const std::shared_ptr<HcaNode>& hca, EventKind kind) {
    if (!contains(hca)) {
        return;
    }
    if (kind == EventKind::device_removed) {
        [[maybe_unused]] const Result<void> removed = remove_hca(hca->name);
    } else if (kind == EventKind::port_active || kind == EventKind::port_down) {
        hca->port_state = kind == EventKind::port_active ? PortState::active : PortState::down;
        publish(port_event_for(hca));
    }
}

void DeviceTree::report(const std::shared_ptr<HcaNode>& hca, const Endpoint& portal,
                        std::span<const ControllerReport> found) {
    if (!contains(hca)) {
        return;
    }
    remove_paths(*hca, [&](const ControllerNode& controller, const ControllerPath& path) {
        return path.portal == portal && !offers(found, controller.key.ioc_guid, path.id_extension);
    });
    for (const ControllerReport& report : found) {
        const ControllerKey key{report.guid, hca->device->attributes().ca_guid};
        if (!controllers_.contains(key)) {
            auto added = std::make_shared<ControllerNode>(
                ControllerNode{unit_for(hca, found.front().guid), key, report.name});
            controllers_.emplace(key, added);
            publish(event_for(PnpKind::controller_added, added));
        }
        const std::shared_ptr<ControllerNode>& controller = controllers_.at(key);
        for (const uint64_t id_extension : report.id_extensions) {
            const ControllerPath path{portal, id_extension};
            if (std::ranges::count(controller->paths, path) == 0) {
                controller->paths.push_back(path);
                publish(event_for(PnpKind::path_added, controller, path));
            }
        }
    }
    remove_childless_nodes();
}

std::shared_ptr<IoUnitNode> DeviceTree::unit_for(const std::shared_ptr<HcaNode>& hca, Guid guid) {
    for (const auto& unit : units_) {
        if (unit->hca == hca && unit->guid == guid) {
            return unit;
        }
    }
    units_.push_back(std::make_shared<IoUnitNode>(IoUnitNode{hca, guid}));
    publish(event_for(PnpKind::unit_added, units_.back()));
    return units_.back();
}

void DeviceTree::remove_paths(const HcaNode& hca, const PathFilter& is_gone) {
    for (const auto& [key, controller] : controllers_) {
        if (controller->unit->hca.get() != &hca) {
            continue;
        }
        for (const ControllerPath& path : std::vector(controller->paths)) {
            if (is_gone(*controller, path)) {
                std::erase(controller->paths, path);
                publish(event_for(PnpKind::path_removed, controller, path));
            }
        }
    }
}

void DeviceTree::remove_childless_nodes() {
    for (const auto& [key, controller] : std::map(controllers_)) {
        if (controller->paths.empty()) {
            controllers_.erase(key);
            publish(event_for(PnpKind::controller_removed, controller));
        }
    }
    for (const auto& unit : std::vector(units_)) {
        const auto is_child = [&](const auto& entry) { return entry.second->unit == unit; };
        if (std::ranges::none_of(controllers_, is_child)) {
            std::erase(units_, unit);
            publish(event_for(PnpKind::unit_removed, unit));
        }
    }
}

void DeviceTree::publish(const PnpEvent& event) {
    for (PnpSubscription& subscription : subscriptions_) {
        subscription.deliver(event);
    }
}

}  // namespace twinpath::verbs
