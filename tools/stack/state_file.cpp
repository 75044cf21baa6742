#include "tools/stack/state_file.hpp"

#include <nlohmann/json.hpp>

#include "transport/io/text.hpp"

namespace twinpath::stack {

namespace {

using nlohmann::json;

constexpr uint64_t kFormatVersion = 1;
constexpr uint64_t kMaxEpoch = uint64_t{1} << 55;

// The library would convert a negative or fractional number without a word.
std::optional<uint64_t> whole_number(const json& value) {
    return value.is_number_unsigned() ? std::optional(value.get<uint64_t>()) : std::nullopt;
}

json connections_json(const std::vector<verbs::ConnectionName>& connections) {
    json list = json::array();
    for (const verbs::ConnectionName& connection : connections) {
        list.push_back({{"address", connection.peer.to_string()},
                        {"local_id", connection.local_id},
                        {"remote_id", connection.remote_id},
                        {"remote_qp", to_underlying(connection.remote_queue_pair)}});
    }
    return list;
}

std::optional<std::vector<verbs::ConnectionName>> parse_connections(const json& list) {
    constexpr uint32_t kLargestQpNumber = 0xffffff;
    std::vector<verbs::ConnectionName> connections;
    for (const json& fields : list.get<std::vector<json>>()) {
        const Result<IpAddress> peer = IpAddress::parse(fields.at("address").get<std::string>());
        const uint64_t local = whole_number(fields.at("local_id")).value_or(UINT64_MAX);
        const uint64_t remote = whole_number(fields.at("remote_id")).value_or(UINT64_MAX);
        const uint64_t queue_pair = whole_number(fields.at("remote_qp")).value_or(UINT64_MAX);
        if (!peer || local > UINT32_MAX || remote > UINT32_MAX || queue_pair > kLargestQpNumber) {
            return std::nullopt;
        }
        connections.push_back({*peer, static_cast<uint32_t>(local), static_cast<uint32_t>(remote),
                               static_cast<verbs::QpNumber>(queue_pair)});
    }
    return connections;
}

}  // namespace

std::string state_file_text(const mpio::OpenNexus& entry) {
    const srp::Nexus& nexus = entry.login.nexus;
    json fields{{"version", kFormatVersion},
                {"initiator_port_id", nexus.initiator.to_string()},
                {"target_port_id", nexus.target.to_string()},
                {"epoch", to_underlying(entry.login.epoch)},
                {"relogin", entry.login.can_be_fenced_by_relogin},
                {"wwids", entry.wwids}};
    if (!entry.login.connections.empty()) {
        fields["connections"] = connections_json(entry.login.connections);
    }
    return fields.dump(2) + "\n";
}

Result<mpio::OpenNexus> parse_state_file(std::string_view text, const std::string& path) {
    const Error unreadable{Errc::malformed,
                           "cannot read the state file " + quoted_text(path) +
                               "; restore it, or restart the target and then remove the file"};
    try {
        const json fields = json::parse(text);
        const std::optional<uint64_t> version = whole_number(fields.at("version"));
        if (version > kFormatVersion) {
            return Error{Errc::unsupported,
                         quoted_text(path) + " is from a later Twinpath; use that version"};
        }
        const auto initiator =
            srp::PortId::parse(fields.at("initiator_port_id").get<std::string>());
        const auto target = srp::PortId::parse(fields.at("target_port_id").get<std::string>());
        const std::optional<uint64_t> epoch = whole_number(fields.at("epoch"));
        const auto connections = parse_connections(fields.value("connections", json::array()));
        if (version != kFormatVersion || !connections || !initiator || !target || !epoch ||
            *epoch >= kMaxEpoch) {
            return unreadable;
        }
        return mpio::OpenNexus{{{*initiator, *target},
                                srp::Epoch{*epoch},
                                fields.at("relogin").get<bool>(),
                                *connections},
                               fields.at("wwids").get<std::set<std::string>>()};
    } catch (const json::exception&) {
        return unreadable;
    }
}

}  // namespace twinpath::stack
