#include "tools/target/srp/port.hpp"

#include "transport/verbs/device_management.hpp"

namespace twinpath::target {
namespace {

// While the HCA is away.
constexpr Duration kRestartInterval = 250ms;

namespace dm = verbs::dm;

constexpr uint32_t kOnlySlot = 1;
constexpr unsigned kServiceSlotShift = 16;

constexpr std::string_view kControllerName = "Twinpath SRP target";

dm::IoUnitInfo unit_info() {
    constexpr uint8_t kNoSlot = 0xf;
    dm::IoUnitInfo info{.change_id = 1, .slot_count = 1};
    info.slots.fill(kNoSlot << 4 | kNoSlot);
    info.slots[0] = dm::IoUnitInfo::kSlotPresent << 4 | kNoSlot;
    return info;
}

dm::ControllerProfile controller_profile(verbs::Guid guid, const PortLimits& limits) {
    // A controller receives sends, and issues RDMA READs and WRITEs.
    constexpr uint8_t kCapabilities = 0x2b;
    dm::ControllerProfile profile{.guid = to_underlying(guid),
                                  .io_class = dm::kSrpIoClass,
                                  .io_subclass = dm::kSrpIoSubclass,
                                  .protocol = dm::kSrpProtocol,
                                  .protocol_version = 1,
                                  .send_queue_depth = static_cast<uint16_t>(limits.request_limit),
                                  .rdma_read_depth = verbs::ConnectionOptions{}.initiator_depth,
                                  .send_size = limits.max_initiator_iu,
                                  .rdma_size = limits.max_transfer,
                                  .capabilities = kCapabilities,
                                  .service_entry_count = 1};
    std::ranges::copy(kControllerName, profile.name.begin());
    return profile;
}

dm::ServiceEntry service_entry(verbs::Guid guid, uint16_t service_port) {
    dm::ServiceEntry entry{.service_id = verbs::service_id_of(service_port)};
    std::ranges::copy(std::string(dm::kSrpServicePrefix) + to_string(guid), entry.name.begin());
    return entry;
}

}  // namespace

Result<std::unique_ptr<Port>> Port::open(std::shared_ptr<verbs::Device> device, Settings settings) {
    std::unique_ptr<Port> port(new Port(std::move(device), std::move(settings)));
    TWINPATH_TRY(port->start());
    return port;
}

Result<void> Port::start() {
    const verbs::OpenOptions options{.on_event = [this](const verbs::AsyncEvent& event) {
        // The failure of a queue pair also shows in its completions.
        if (event.kind == verbs::EventKind::device_removed) {
            is_removed_ = true;
            listener_.reset();
            restart_.arm_after(kRestartInterval);
            settings_.on_removed(*this);
        }
    }};
    // Only discovery needs the privilege.
    auto context = device_->open_ca(options);
    if (!context) {
        context = device_->um_open_ca(options);
    }
    TWINPATH_TRY(context);
    context_ = *std::move(context);

    TWINPATH_ASSIGN(domain_, context_->create_protection_domain(nullptr));
    TWINPATH_ASSIGN(buffers_,
                    domain_->register_memory(settings_.buffer_memory, verbs::Access::local_write));

    TWINPATH_ASSIGN(listener_, context_->listen(settings_.service_port, [this](auto request) {
        settings_.on_request(*this, std::move(request));
    }));

    auto discovery = context_->open_management(
        verbs::ManagementClass::device_management,
        [this](const IpAddress& sender, const verbs::Mad& mad) { on_datagram(sender, mad); });
    if (discovery) {
        discovery_ = *std::move(discovery);
    }
    return {};
}

// Channels that still have tasks in a store are left with handles that refuse every call.
void Port::restart() {
    context_.reset();
    is_removed_ = !start();
    if (is_removed_) {
        restart_.arm_after(kRestartInterval);
    }
}

PortStatus Port::status() const {
    const verbs::PortAttributes port = device_->query_port();
    return {.endpoint = {port.address, settings_.service_port},
            .ca_guid = attributes().ca_guid,
            .is_active = !is_removed_ && port.state == verbs::PortState::active,
            .answers_discovery = discovery_ != nullptr};
}

verbs::MemoryRegion Port::register_contents(Bytes contents) const {
    // A kernel device pins what is registered: the store would take all its memory at once, and
    // after a discard the device would still read the old pages.
    if (contents.empty() || attributes().provider != "emu") {
        return {};
    }
    auto region = domain_->register_memory(contents, {});
    return region ? *std::move(region) : verbs::MemoryRegion{};
}

void Port::on_datagram(const IpAddress& sender, const verbs::Mad& request) {
    const verbs::ManagementMethod method = request.header.method;
    const bool is_get = method == verbs::ManagementMethod::get;
    // Even those outside the allow-list are answered, so that they learn why they cannot log in.
    if (!is_get && method != verbs::ManagementMethod::set) {
        return;
    }
    verbs::Mad response{.header = request.header};
    response.header.method = verbs::ManagementMethod::get_response;
    response.header.status =
        is_get && request.header.class_version == dm::kClassVersion
            ? describe_attribute(request.header, Bytes(response.body).subspan(dm::kDataOffset))
            : dm::kStatusUnsupported;
    discovery_->send(sender, response);
}

uint16_t Port::describe_attribute(const verbs::MadHeader& request, Bytes data) const {
    const uint32_t modifier = request.modifier.get();
    const verbs::Guid guid = settings_.target.guid;
    switch (dm::Attribute{request.attribute.get()}) {
        case dm::Attribute::io_unit_info:
            store(data, 0, unit_info());
            return 0;
        case dm::Attribute::controller_profile:
            if (modifier != kOnlySlot) {
                return dm::kStatusNoController;
            }
            store(data, 0, controller_profile(guid, limits()));
            return 0;
        case dm::Attribute::service_entries:
            // The low byte is the first entry wanted.
            if (modifier >> kServiceSlotShift != kOnlySlot || static_cast<uint8_t>(modifier) != 0) {
                return dm::kStatusNoController;
            }
            store(data, 0, service_entry(guid, settings_.service_port));
            return 0;
    }
    return dm::kStatusUnsupported;
}

}  // namespace twinpath::target
