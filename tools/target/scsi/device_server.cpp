#include "tools/target/scsi/device_server.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"

// The administration of a device server. Its commands are in dispatch.cpp.
namespace twinpath::target {
namespace {

Error bad_lun(std::string message) {
    return {Errc::invalid_argument, std::move(message)};
}

Result<void> check_new_unit(uint32_t number, const BackingStore& store, const LunOptions& options) {
    if (number > kMaxLunNumber) {
        return bad_lun(fmt::format("LUN {} is too high; use 0 to {}", number, kMaxLunNumber));
    }
    if (options.block_size != 512 && options.block_size != 4096) {
        return bad_lun(
            fmt::format("blocks cannot have {} bytes; use 512 or 4096", options.block_size));
    }
    if (store.size() < options.block_size) {
        return bad_lun(fmt::format("{} has {} bytes, less than one block; make it larger",
                                   quoted_text(store.name()), store.size()));
    }
    return {};
}

Result<void> check_transition(scsi::AccessState state, Duration transition) {
    if (!is_supported(state) || transition < Duration::zero()) {
        return bad_lun(
            "the target has no such ALUA transition; use optimized, non-optimized, standby, "
            "unavailable or transitioning, and a time that is not negative");
    }
    return {};
}

}  // namespace

DeviceServer::DeviceServer(Scheduler& scheduler, const TargetOptions& options,
                           std::function<void()> on_fault_end)
    : scheduler_(scheduler),
      options_(options),
      faults_(scheduler,
              [this, on_fault_end = std::move(on_fault_end)](const TargetFault& fault) {
                  if (fault.kind == FaultKind::alua) {
                      for_each_group(fault.lun, fault.port, &PortGroups::restore);
                  }
                  on_fault_end();
              }),
      free_removed_units_(scheduler, [this] {
          std::erase_if(removed_units_, [](const auto& unit) { return unit->is_idle(); });
      }) {}

void DeviceServer::abandon_store_requests() {
    for (LogicalUnit* unit : units()) {
        unit->abandon_requests();
    }
    for (const auto& unit : removed_units_) {
        unit->abandon_requests();
    }
}

LogicalUnit* DeviceServer::find_unit(std::optional<uint32_t> number) const {
    return number && *number < units_.size() ? units_[*number].get() : nullptr;
}

LogicalUnit* DeviceServer::addressed_unit(const Task& task) const {
    LogicalUnit* unit = find_unit(srp::number_of(task.request.lun));
    return unit != nullptr && unit->is_visible_to(*task.request.visitor) ? unit : nullptr;
}

std::vector<uint32_t> DeviceServer::units_visible_to(const Visitor& visitor) const {
    std::vector<uint32_t> numbers;
    for (const auto& unit : units_) {
        if (unit && unit->is_visible_to(visitor)) {
            numbers.push_back(unit->number());
        }
    }
    return numbers;
}

std::vector<LogicalUnit*> DeviceServer::units() const {
    std::vector<LogicalUnit*> present;
    for (const auto& unit : units_) {
        if (unit) {
            present.push_back(unit.get());
        }
    }
    return present;
}

const LogicalUnit* DeviceServer::first_unit_from(uint32_t number) const {
    while (number < units_.size() && !units_[number]) {
        ++number;
    }
    return find_unit(number);
}

Result<void> DeviceServer::check_scope(std::optional<uint32_t> lun,
                                       std::optional<uint32_t> port) const {
    if (lun && find_unit(lun) == nullptr) {
        return Error{Errc::not_found,
                     fmt::format("the target has no LUN {}; its status lists them", *lun)};
    }
    if (port && *port >= port_count()) {
        return Error{Errc::not_found,
                     fmt::format("the target has no port {}; it has {}, counted from 0", *port,
                                 port_count())};
    }
    return {};
}

Result<LogicalUnit*> DeviceServer::add_unit(uint32_t number, std::shared_ptr<BackingStore> store,
                                            const LunOptions& options) {
    TWINPATH_TRY(check_new_unit(number, *store, options));
    if (find_unit(number) != nullptr) {
        return Error{Errc::in_use,
                     fmt::format("LUN {} exists already; choose another number", number)};
    }
    // A write inside a removed unit is out of reach of a reset of the unit that replaces it.
    for (const auto* list : {&units_, &removed_units_}) {
        for (const auto& unit : *list) {
            if (unit && unit->store().wwid() == store->wwid()) {
                return Error{Errc::in_use,
                             fmt::format("{} is still the disk of LUN {}; serve each disk once",
                                         quoted_text(store->name()), unit->number())};
            }
        }
    }
    const auto on_access_change = [this, number](const ItNexus* requester) {
        raise_attention(number, scsi::SenseCode::access_state_changed, requester);
    };
    units_.resize(std::max<size_t>(units_.size(), number + 1));
    units_[number] = std::make_unique<LogicalUnit>(
        LogicalUnit::Surroundings{scheduler_, faults_, options_.imitation, ports_, on_access_change,
                                  std::bind_front(&DeviceServer::on_reserved, this)},
        number, std::move(store), options);
    announce_arrival_or_removal(*units_[number]);
    return units_[number].get();
}

Result<void> DeviceServer::remove_unit(uint32_t number) {
    TWINPATH_TRY(check_scope(number, std::nullopt));
    std::unique_ptr<LogicalUnit> unit = std::move(units_[number]);
    announce_arrival_or_removal(*unit);
    if (!unit->is_idle()) {
        unit->retire(free_removed_units_);
        removed_units_.push_back(std::move(unit));
    }
    return {};
}

void DeviceServer::announce_arrival_or_removal(const LogicalUnit& unit) {
    for (auto& [id, nexus] : nexuses_) {
        nexus.clear_attentions(unit.number());
        if (unit.is_visible_to(nexus.visitor())) {
            nexus.set_luns_changed(true);
        }
    }
}

Result<void> DeviceServer::resize_unit(uint32_t number, uint64_t size) {
    TWINPATH_TRY(check_scope(number, std::nullopt));
    LogicalUnit& unit = *units_[number];
    if (size < unit.geometry().size()) {
        return bad_lun(fmt::format("LUN {} has {} bytes and cannot shrink; give a larger size",
                                   number, unit.geometry().size()));
    }
    Result<void> grown = unit.store().grow(size);
    update_capacity(unit);
    return grown;
}

Result<void> DeviceServer::rescan() {
    Result<void> first_failure;
    for (LogicalUnit* unit : units()) {
        if (Result<void> result = unit->store().rescan(); !result && first_failure) {
            first_failure = std::move(result);
        }
        update_capacity(*unit);
    }
    return first_failure;
}

void DeviceServer::update_capacity(LogicalUnit& unit) {
    if (!unit.update_capacity()) {
        return;
    }
    // Other attentions of a unit reach only those who can address it. This one may be sent unasked.
    for (auto& [id, nexus] : nexuses_) {
        if (unit.is_visible_to(nexus.visitor())) {
            nexus.raise_attention(unit.number(), scsi::SenseCode::capacity_changed);
        }
    }
}

void DeviceServer::for_each_group(std::optional<uint32_t> lun, std::optional<uint32_t> port,
                                  const std::function<void(PortGroups&, uint32_t)>& visit) {
    for (LogicalUnit* unit : units()) {
        for (uint32_t each_port = 0; each_port < port_count(); ++each_port) {
            if ((!lun || lun == unit->number()) && (!port || port == each_port)) {
                visit(unit->port_groups(), each_port);
            }
        }
    }
}

Result<void> DeviceServer::set_access_state(std::optional<uint32_t> lun, uint32_t port,
                                            scsi::AccessState state, Duration transition) {
    TWINPATH_TRY(check_scope(lun, port));
    TWINPATH_TRY(check_transition(state, transition));
    for_each_group(lun, port, [&](PortGroups& groups, uint32_t each_port) {
        groups.set(each_port, state, transition);
    });
    return {};
}

Result<void> DeviceServer::inject_fault(const TargetFault& fault) {
    TWINPATH_TRY(check_scope(fault.lun, fault.port));
    if (fault.kind == FaultKind::logout) {
        return {};
    }
    if (fault.kind == FaultKind::release) {
        faults_.release(fault);
        return {};
    }
    if (fault.kind != FaultKind::alua) {
        return faults_.add(fault);
    }
    TWINPATH_TRY(check_transition(fault.access_state, fault.delay));
    TWINPATH_TRY(faults_.add(fault));
    for_each_group(fault.lun, fault.port, [&](PortGroups& groups, uint32_t port) {
        groups.impose(port, fault.access_state, fault.delay);
    });
    return {};
}

ItNexus& DeviceServer::open_nexus(const ItNexusId& id, bool report_power_on) {
    const auto [entry, is_new] =
        nexuses_.try_emplace(id, id, ports_.endpoints().at(id.port).address);
    using Attention = Imitation::PowerOnAttention;
    const Attention when = options_.imitation.power_on_attention;
    if (when == Attention::each_session ||
        (when == Attention::for_new_nexus && is_new && report_power_on)) {
        for (const LogicalUnit* unit : units()) {
            entry->second.raise_attention(unit->number(), scsi::SenseCode::power_on_or_reset);
        }
    }
    return entry->second;
}

void DeviceServer::forget_initiator(const srp::PortId& initiator) {
    nexuses_.erase(nexuses_.lower_bound({initiator, 0}),
                   nexuses_.upper_bound({initiator, port_count()}));
}

void DeviceServer::raise_attention(uint32_t lun, scsi::SenseCode code, const ItNexus* except) {
    for (auto& [id, nexus] : nexuses_) {
        if (&nexus != except) {
            nexus.raise_attention(lun, code);
        }
    }
}

}  // namespace twinpath::target
