#include "tools/target/target.hpp"

#include <fmt/core.h>

#include "tools/target/srp/login_gate.hpp"
#include "transport/io/text.hpp"

namespace twinpath::target {
namespace {

Result<void> require(bool holds, std::string message) {
    if (!holds) {
        return Error{Errc::invalid_argument, std::move(message)};
    }
    return {};
}

Result<void> check_limits(const PortLimits& limits, const TargetOptions& options) {
    TWINPATH_TRY(require(limits.request_limit >= 1 && limits.request_limit <= kMaxRequestLimit,
                         fmt::format("the request limit cannot be {}; use 1 to {}",
                                     limits.request_limit, kMaxRequestLimit)));
    TWINPATH_TRY(
        require(limits.max_initiator_iu >= kMinIuSize && limits.max_initiator_iu <= kMaxIuSize,
                fmt::format("the largest command cannot have {} bytes; use {} to {}",
                            limits.max_initiator_iu, kMinIuSize, kMaxIuSize)));
    TWINPATH_TRY(
        require(limits.max_transfer > 0 && limits.max_transfer % kMinTransferLimit == 0 &&
                    limits.max_transfer <= kMaxTransferLimit,
                fmt::format("the transfer limit cannot be {} bytes; use a multiple of {} up to {}",
                            limits.max_transfer, format_size(kMinTransferLimit),
                            format_size(kMaxTransferLimit))));
    const size_t largest_buffer =
        BuddyAllocator::block_size_for(std::max(limits.max_transfer, kMaxParameterData));
    return require(
        std::min(options.buffer_memory, options.buffer_memory_per_peer) >= largest_buffer,
        fmt::format("the buffer memory cannot hold the largest command; allow at least {}, overall "
                    "and for each peer",
                    format_size(largest_buffer)));
}

Result<void> check_options(const TargetOptions& options) {
    TWINPATH_TRY(require(options.guid != verbs::Guid{}, "the target's GUID is zero; give it one"));
    TWINPATH_TRY(
        require(options.instance != 0, "the target's instance is zero; draw a random one"));
    TWINPATH_TRY(require(
        options.max_channels > 0 && options.max_channels_per_peer > 0 && options.max_nexuses > 0,
        "a limit on channels or nexuses is zero; allow at least one"));
    TWINPATH_TRY(require(options.probe_interval > Duration::zero() &&
                             options.dead_channel_timeout > options.probe_interval,
                         "a channel would be closed before it is probed; give a probe interval "
                         "above zero and below the dead-channel timeout"));
    return check_limits(options.limits, options);
}

class SrpTarget final : public Target {
public:
    SrpTarget(Scheduler& scheduler, events::Sink& events, TargetOptions options,
              PageBuffer buffer_memory)
        : options_(std::move(options)),
          buffers_(scheduler, std::move(buffer_memory), options_.buffer_memory_per_peer),
          server_(scheduler, options_, [this] { refresh_channels(); }),
          services_{scheduler, events, options_, server_, buffers_},
          gate_(services_) {}

    ~SrpTarget() override { server_.abandon_store_requests(); }

    srp::PortId port_id() const override { return {to_underlying(options_.guid), options_.guid}; }

    Result<void> add_port(std::shared_ptr<verbs::Device> device, uint16_t service_port,
                          std::optional<PortLimits> limits) override;
    Result<void> add_lun(uint32_t number, std::shared_ptr<BackingStore> store,
                         const LunOptions& options) override;

    Result<void> remove_lun(uint32_t number) override {
        return announced(server_.remove_unit(number));
    }
    Result<void> resize_lun(uint32_t number, uint64_t size) override {
        return announced(server_.resize_unit(number, size));
    }
    Result<void> rescan() override { return announced(server_.rescan()); }

    Result<void> set_access_state(std::optional<uint32_t> lun, uint32_t port,
                                  scsi::AccessState state, Duration transition) override {
        return server_.set_access_state(lun, port, state, transition);
    }

    void set_cache_incarnation(uint64_t incarnation) override {
        options_.cache_incarnation = incarnation;
    }

    Result<void> inject_fault(const TargetFault& fault) override;
    void clear_faults() override { server_.faults().clear(); }
    TargetStatus status() const override;
    TargetStatus status_without_luns() const override;

    std::optional<LunStatus> status_of_lun_from(uint32_t number) const override {
        const LogicalUnit* unit = server_.first_unit_from(number);
        return unit != nullptr ? std::optional(unit->status()) : std::nullopt;
    }

private:
    void on_port_removed(const Port& port);
    void refresh_channels();
    Result<void> announced(Result<void> change);

    TargetOptions options_;
    BufferPool buffers_;
    std::vector<std::unique_ptr<Port>> ports_;
    DeviceServer server_;
    Services services_;
    LoginGate gate_;
};

Result<void> SrpTarget::add_port(std::shared_ptr<verbs::Device> device, uint16_t service_port,
                                 std::optional<PortLimits> limits) {
    TWINPATH_TRY(require(ports_.size() < kMaxPorts,
                         fmt::format("a target has at most {} ports; use fewer", kMaxPorts)));
    TWINPATH_TRY(check_limits(limits.value_or(options_.limits), options_));
    auto opened = Port::open(
        std::move(device),
        {.scheduler = services_.scheduler,
         .target = options_,
         .index = server_.port_count(),
         .service_port = service_port,
         .limits = limits.value_or(options_.limits),
         .buffer_memory = buffers_.memory(),
         .on_request = [this](Port& port,
                              auto request) { gate_.on_request(port, std::move(request)); },
         .on_removed = [this](const Port& port) { on_port_removed(port); }});
    TWINPATH_TRY(opened);
    const Port& port = *ports_.emplace_back(*std::move(opened));
    server_.add_port(port.status().endpoint);
    for (LogicalUnit* unit : server_.units()) {
        unit->keep_region(port.index(), port.register_contents(unit->store().contents()));
    }
    return {};
}

Result<void> SrpTarget::add_lun(uint32_t number, std::shared_ptr<BackingStore> store,
                                const LunOptions& options) {
    const Result<LogicalUnit*> added = server_.add_unit(number, std::move(store), options);
    TWINPATH_TRY(added);
    LogicalUnit& unit = **added;
    for (const auto& port : ports_) {
        unit.keep_region(port->index(), port->register_contents(unit.store().contents()));
    }
    refresh_channels();
    return {};
}

Result<void> SrpTarget::inject_fault(const TargetFault& fault) {
    TWINPATH_TRY(server_.inject_fault(fault));
    if (fault.kind == FaultKind::logout) {
        for (Channel& channel : gate_.channels()) {
            if (!fault.port || fault.port == channel.login().port->index()) {
                channel.log_out();
            }
        }
    }
    return {};
}

TargetStatus SrpTarget::status() const {
    TargetStatus status = status_without_luns();
    std::ranges::transform(server_.units(), std::back_inserter(status.luns), &LogicalUnit::status);
    return status;
}

TargetStatus SrpTarget::status_without_luns() const {
    TargetStatus status{.port_id = port_id(),
                        .counters = services_.counters,
                        .deepest_queue = services_.deepest_queue,
                        .buffer_bytes_in_use = buffers_.bytes_in_use(),
                        .held_logins = gate_.held_logins(),
                        .held_writes = server_.faults().held_writes(),
                        .faults = server_.faults().descriptions()};
    status.counters.aborted_tasks += server_.aborted_tasks();
    status.counters.buffer_waits = buffers_.waits();
    status.counters.lost_writes = server_.faults().lost_writes();
    for (const auto& port : ports_) {
        status.ports.push_back(port->status());
    }
    for (const Channel& channel : gate_.channels()) {
        if (!channel.is_drained() && !channel.login().only_fences()) {
            status.channels.push_back(channel.status());
        }
    }
    return status;
}

void SrpTarget::on_port_removed(const Port& port) {
    for (Channel& channel : gate_.channels()) {
        if (channel.login().port == &port) {
            channel.close("its HCA was removed");
        }
    }
}

void SrpTarget::refresh_channels() {
    for (Channel& channel : gate_.channels()) {
        channel.refresh();
    }
}

Result<void> SrpTarget::announced(Result<void> change) {
    refresh_channels();
    return change;
}

}  // namespace

Result<void> Target::check(const TargetOptions& options) {
    return check_options(options);
}

Result<std::unique_ptr<Target>> Target::create(Scheduler& scheduler, events::Sink& events,
                                               const TargetOptions& options) {
    TWINPATH_TRY(check(options));
    auto memory = PageBuffer::allocate(options.buffer_memory);
    TWINPATH_TRY(memory);
    return std::make_unique<SrpTarget>(scheduler, events, options, *std::move(memory));
}

}  // namespace twinpath::target
