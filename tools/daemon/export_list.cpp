#include "tools/daemon/export_list.hpp"

#include <nlohmann/json.hpp>

#include "tools/export/block/mount_table.hpp"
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

std::string_view state_of(const Export& exported, const Registry& registry,
                          const std::vector<exports::MountEntry>& mounts) {
    if (registry.is_removing(exported)) {
        return "stopping";
    }
    if (exported.state() == Export::State::waiting) {
        return "waiting";
    }
    if (exported.state() != Export::State::serving) {
        return "starting";
    }
    if (exported.disk()->disk.reservations().has_lost_key()) {
        return "fenced";
    }
    const std::optional<std::string>& mount_dir =
        exported.kernel_disk()->record().options.mount_dir;
    return !mount_dir || std::ranges::count(mounts, *mount_dir, &exports::MountEntry::path) > 0
               ? "serving"
               : "unmounted";
}

}  // namespace

std::string export_list_json(const Registry& registry, const Wishes& wishes) {
    const std::vector<exports::MountEntry> mounts = exports::read_mount_table();
    Json rows = Json::array();
    for (const Export& exported : registry.exports()) {
        rows.push_back(row(exported.wwid(), exported.lun(), state_of(exported, registry, mounts),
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
