#include "initiator/discovery/controller_query.hpp"

#include <fmt/core.h>

#include <charconv>

#include "transport/io/text.hpp"

namespace twinpath::initiator {
namespace {

namespace dm = verbs::dm;

constexpr Duration kFirstRetry = 20ms;
constexpr unsigned kMaxQueryAttempts = 6;

std::optional<uint64_t> id_extension_of(const dm::ServiceEntry& entry) {
    const std::string name = text_field(bytes_of(entry.name));
    if (!name.starts_with(dm::kSrpServicePrefix)) {
        return std::nullopt;
    }
    const std::string_view digits = std::string_view(name).substr(dm::kSrpServicePrefix.size());
    uint64_t extension = 0;
    if (std::from_chars(digits.begin(), digits.end(), extension, 16).ec != std::errc{}) {
        return std::nullopt;
    }
    return extension;
}

}  // namespace

Result<std::unique_ptr<ControllerQuery>> ControllerQuery::start(Scheduler& scheduler,
                                                                verbs::Context& context,
                                                                const IpAddress& address,
                                                                uint64_t transaction_id,
                                                                Handler on_done) {
    std::unique_ptr<ControllerQuery> query(
        new ControllerQuery(scheduler, address, transaction_id, std::move(on_done)));
    TWINPATH_ASSIGN(query->agent_,
                    context.open_management(verbs::ManagementClass::device_management,
                                            std::bind_front(&ControllerQuery::on_mad, &*query)));
    query->ask(dm::Attribute::io_unit_info, 0);
    return query;
}

ControllerQuery::ControllerQuery(Scheduler& scheduler, const IpAddress& address,
                                 uint64_t transaction_id, Handler on_done)
    : address_(address),
      on_done_(std::move(on_done)),
      retry_(scheduler, [this] { send_or_give_up(); }),
      request_{.header = {.management_class = verbs::ManagementClass::device_management,
                          .class_version = dm::kClassVersion,
                          .method = verbs::ManagementMethod::get,
                          .transaction_id = transaction_id}} {}

void ControllerQuery::ask(dm::Attribute attribute, uint32_t modifier) {
    request_.header.transaction_id = request_.header.transaction_id.get() + 1;
    request_.header.attribute = to_underlying(attribute);
    request_.header.modifier = modifier;
    attempts_ = 0;
    send_or_give_up();
}

void ControllerQuery::send_or_give_up() {
    if (attempts_ == kMaxQueryAttempts) {
        const std::optional<std::string> cause = agent_->explain_silence_of(address_);
        return finish(
            Error{Errc::timed_out,
                  fmt::format("nothing answers at {}{}", address_.to_string(),
                              cause ? ", and " + *cause
                                    : "; check the address, that a target runs there, and "
                                      "that UDP port 4791 is open, with no NAT")});
    }
    agent_->send(address_, request_);
    retry_.arm_after(kFirstRetry * (1U << attempts_++));
}

void ControllerQuery::on_mad(const IpAddress& sender, const verbs::Mad& mad) {
    if (!retry_.armed() || sender != address_ ||
        mad.header.method != verbs::ManagementMethod::get_response ||
        mad.header.transaction_id.get() != request_.header.transaction_id.get()) {
        return;
    }
    if (mad.header.status.get() != 0) {
        return finish(Error{Errc::rejected,
                            fmt::format("{} does not list its controllers (status {:#06x}); start "
                                        "an SRP target there, or give its ID with --target-id",
                                        address_.to_string(), mad.header.status.get())});
    }
    const ConstBytes data = ConstBytes(mad.body).subspan(dm::kDataOffset);
    switch (dm::Attribute{request_.header.attribute.get()}) {
        case dm::Attribute::io_unit_info:
            return take_unit_info(data);
        case dm::Attribute::controller_profile:
            return take_profile(data);
        case dm::Attribute::service_entries:
            return take_services(data);
    }
}

void ControllerQuery::take_unit_info(ConstBytes data) {
    const auto info = *load<dm::IoUnitInfo>(data);
    for (uint32_t slot = info.slot_count; slot > 0; --slot) {
        const uint8_t pair = info.slots[(slot - 1) / 2];
        if ((slot % 2 == 1 ? pair >> 4 : pair & 0x0f) == dm::IoUnitInfo::kSlotPresent) {
            slots_left_.push_back(slot);
        }
    }
    ask_for_next_controller();
}

void ControllerQuery::take_profile(ConstBytes data) {
    const auto profile = *load<dm::ControllerProfile>(data);
    if (profile.protocol.get() != dm::kSrpProtocol || profile.service_entry_count == 0) {
        slots_left_.pop_back();
        return ask_for_next_controller();
    }
    found_.push_back({verbs::Guid{profile.guid.get()}, text_field(bytes_of(profile.name))});
    services_asked_for_ = std::min<size_t>(profile.service_entry_count, dm::kServiceEntriesPerMad);
    const auto last_entry = static_cast<uint32_t>(services_asked_for_ - 1);
    ask(dm::Attribute::service_entries, slots_left_.back() << 16 | last_entry << 8);
}

void ControllerQuery::take_services(ConstBytes data) {
    for (size_t i = 0; i < services_asked_for_; ++i) {
        const auto entry = *load<dm::ServiceEntry>(data, i * sizeof(dm::ServiceEntry));
        if (const std::optional<uint64_t> extension = id_extension_of(entry)) {
            found_.back().id_extensions.push_back(*extension);
        }
    }
    if (found_.back().id_extensions.empty()) {
        found_.pop_back();
    }
    slots_left_.pop_back();
    ask_for_next_controller();
}

void ControllerQuery::ask_for_next_controller() {
    if (slots_left_.empty()) {
        return finish(std::move(found_));
    }
    ask(dm::Attribute::controller_profile, slots_left_.back());
}

void ControllerQuery::finish(const Result<Found>& result) {
    retry_.cancel();
    const Handler on_done = std::move(on_done_);
    on_done(result);
}

}  // namespace twinpath::initiator
