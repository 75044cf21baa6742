#include "tools/host/status_parts.hpp"

namespace twinpath::host {
namespace {

Json hca_json(const HcaSet::Hca& hca) {
    const verbs::DeviceAttributes& device = hca.device->attributes();
    const verbs::PortAttributes port = hca.device->query_port();
    const verbs::DeviceUsage usage = hca.device->usage();
    Json counters = Json::object();
    for (const verbs::Counter& counter : hca.device->counters()) {
        counters[counter.name] = counter.value;
    }
    Json gids = Json::array();
    for (uint32_t index = 0; index < port.gid_count; ++index) {
        if (const Result<IpAddress> gid = hca.device->query_gid(index)) {
            gids.push_back((gid->is_v4() ? "::ffff:" : "") + gid->to_string());
        }
    }
    return {{"name", hca.name},
            {"address", hca.address.to_string()},
            {"ca_guid", to_string(device.ca_guid)},
            {"provider", device.provider},
            {"model", device.model},
            {"pci_id", hca.pci_id},
            {"firmware_version", device.firmware_version},
            {"port_state", port.state == verbs::PortState::active ? "active" : "down"},
            {"link_layer", "Ethernet (RoCEv2)"},
            {"max_mtu", to_underlying(port.max_mtu)},
            {"active_mtu", to_underlying(port.active_mtu)},
            {"gids", gids},
            {"dma_mappings", usage.dma_mappings},
            {"dma_faults", hca.device->dma_faults()},
            {"faults", hca.link != nullptr ? Json(hca.link->active_faults()) : Json::array()},
            {"limits",
             {{"queue_pairs", device.max_queue_pairs},
              {"queue_depth", device.max_queue_depth},
              {"segments", device.max_segments},
              {"inline_bytes", device.max_inline_bytes},
              {"completions", device.max_completions},
              {"memory_regions", device.max_regions},
              {"reads_in_flight", device.max_initiator_depth},
              {"message_size", port.max_message_size}}},
            {"objects",
             {{"contexts", usage.contexts},
              {"protection_domains", usage.protection_domains},
              {"completion_queues", usage.completion_queues},
              {"queue_pairs", usage.queue_pairs},
              {"memory_regions", usage.memory_regions}}},
            {"counters", counters}};
}

void append_indented(std::string& text, const Json& value, size_t indent) {
    const std::string lines = value.dump(2, ' ', false, Json::error_handler_t::replace);
    size_t start = 0;
    for (size_t end = 0; (end = lines.find('\n', start)) != std::string::npos; start = end + 1) {
        text.append(lines, start, end + 1 - start).append(indent, ' ');
    }
    text.append(lines, start);
}

class JsonSlices {
public:
    JsonSlices(Json outline, std::map<std::string, LongList> lists)
        : outline_(std::move(outline)), lists_(std::move(lists)) {}

    bool operator()(std::string& text) {
        for (; field_ < outline_.size(); ++field_) {
            const auto field = std::next(outline_.begin(), static_cast<ptrdiff_t>(field_));
            if (elements_ == 0) {
                text += (field_ == 0 ? "{\n  \"" : ",\n  \"") + field.key() + "\": ";
            }
            if (const auto list = lists_.find(field.key()); list == lists_.end()) {
                append_indented(text, *field, 2);
            } else if (append_elements(text, list->second)) {
                return true;
            }
        }
        text += "\n}\n";
        return false;
    }

private:
    // False once the list has ended.
    bool append_elements(std::string& text, const LongList& list) {
        for (size_t count = 0; count < list.per_slice; ++count) {
            const std::optional<Json> element = list.next();
            if (!element) {
                text += std::exchange(elements_, 0) == 0 ? "[]" : "\n  ]";
                return false;
            }
            text += elements_++ == 0 ? "[\n    " : ",\n    ";
            append_indented(text, *element, 4);
        }
        return true;
    }

    Json outline_;
    std::map<std::string, LongList> lists_;
    size_t field_ = 0;
    size_t elements_ = 0;  // of that field, written so far
};

}  // namespace

std::string dump(const Json& status) {
    std::string text;
    append_indented(text, status, 0);
    return text + "\n";
}

Slicer slices_of(Json outline, std::map<std::string, LongList> lists) {
    return JsonSlices(std::move(outline), std::move(lists));
}

Json hcas_json(const HcaSet& hcas) {
    Json list = Json::array();
    for (const HcaSet::Hca& hca : hcas.all()) {
        list.push_back(hca_json(hca));
    }
    return list;
}

Json io_backend_json(const HcaSet& hcas) {
    return name_of(SystemLoop::of(hcas.loop()).backend().kind());
}

Json event_counts_json(const EventHistory& history) {
    Json counts = Json::object();
    for (const EventHistory::Tally& tally : history.tallies()) {
        counts[std::string(tally.kind)] = tally.count;
    }
    return counts;
}

std::string status_json(const HcaSet& hcas) {
    return dump({{"hcas", hcas_json(hcas)}});
}

}  // namespace twinpath::host
