#include "tools/stack/claimant.hpp"

#include <nlohmann/json.hpp>

namespace twinpath::stack {
namespace {

constexpr int kClaimantVersion = 1;

}  // namespace

std::optional<Claimant> Claimant::parse(std::string_view text) {
    try {
        const nlohmann::json fields = nlohmann::json::parse(text);
        const auto local = IpAddress::parse(fields.at("local").get<std::string>());
        const auto portal =
            Endpoint::parse(fields.at("target").get<std::string>(), srp::kDefaultServicePort);
        const auto initiator =
            srp::PortId::parse(fields.at("initiator_port_id").get<std::string>());
        if (fields.at("version") != kClaimantVersion || !local || !portal || !initiator) {
            return std::nullopt;
        }
        return Claimant{*local, *portal, *initiator};
    } catch (const nlohmann::json::exception&) {
        return std::nullopt;
    }
}

std::string Claimant::text() const {
    const nlohmann::json fields{{"version", kClaimantVersion},
                                {"local", local.to_string()},
                                {"target", portal.to_string()},
                                {"initiator_port_id", initiator.to_string()}};
    return fields.dump() + "\n";
}

}  // namespace twinpath::stack
