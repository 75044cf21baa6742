#include "mpio/options.hpp"

#include "transport/io/log.hpp"
#include "transport/io/units.hpp"

namespace twinpath::mpio {

std::string_view name_of(Policy policy) {
    return kPolicyNames.at(to_underlying(policy));
}

std::string_view name_of(FenceMethod method) {
    return kFenceNames.at(to_underlying(method));
}

Result<Policy> parse_policy(std::string_view name) {
    return parse_choice<Policy>(name, kPolicyNames, "a policy");
}

Result<FenceMethod> parse_fence_method(std::string_view name) {
    return parse_choice<FenceMethod>(name, kFenceNames, "a fencing method");
}

bool DiskSettings::apply_to(const std::string& disk_name, const scsi::LunInfo& lun) const {
    const std::optional<uint32_t> number = srp::number_of(lun.lun);
    // A target's wwid setting may leave out the digit that says what kind of designator it is.
    return name == disk_name || name == lun.wwid || "3" + name == lun.wwid ||
           (number && name == std::to_string(*number));
}

Options Options::for_disk(const std::string& name, const scsi::LunInfo& lun) const {
    Options own = *this;
    own.disks.clear();
    for (const DiskSettings& settings : disks) {
        if (settings.apply_to(name, lun)) {
            own.policy = settings.policy.value_or(own.policy);
            own.no_path_timeout = settings.no_path_timeout.value_or(own.no_path_timeout);
            own.read_only |= settings.read_only;
            own.is_one_medium |= settings.is_one_medium;
        }
    }
    if (written_disks.contains(name) && std::exchange(own.read_only, false)) {
        log::warning("disk {} is exported for writing, and stays writable until attach is stopped",
                     name);
    }
    own.written_disks.clear();
    return own;
}

}  // namespace twinpath::mpio
