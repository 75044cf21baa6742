#include "tools/daemon/export_list.hpp"

#include <nlohmann/json.hpp>

#include "transport/io/units.hpp"

namespace twinpath::daemon {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
}

Json row(const std::string& wwid, std::optional<uint32_t> lun, std::string_view state,
         const std::string& device, const ExportSpec& spec) {
    return {{"wwid", wwid.empty() ? Json() : Json(wwid)},
            {"lun", or_null(lun)},
            {"state", state},
            {"device", device.empty() ? Json() : Json(device)},
            {"mount", or_null(spec.mount_dir)},
            {"file", or_null(spec.file)}};
}

std::string_view state_of(const Export& exported, const Registry& registry) {
    if (registry.is_removing(exported)) {
        return "stopping";
    }
    if (exported.state() == Export::State::waiting) {
        return "waiting";
    }
    return exported.state() == Export::State::serving ? "serving" : "starting";
}

}  // namespace

std::string export_list_json(const Registry& registry, const Wishes& wishes) {
    Json rows = Json::array();
    for (const Export& exported : registry.exports()) {
        rows.push_back(row(exported.wwid(), exported.lun(), state_of(exported, registry),
                           exported.device_path(), exported.spec()));
    }
    for (const ExportSpec& spec : wishes.waiting()) {
        const std::optional<uint32_t> lun = parse_digits<uint32_t>(spec.disk);
        if (std::ranges::count(registry.exports(), spec.key(), &Export::spec_key) == 0) {
            rows.push_back(row(lun ? "" : spec.disk, lun, "waiting", "", spec));
        }
    }
    return Json{{"exports", rows}}.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace twinpath::daemon
