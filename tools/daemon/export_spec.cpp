#include "tools/daemon/export_spec.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"

namespace twinpath::daemon {

bool ExportSpec::encloses(const ExportSpec& other) const {
    return mount_dir && other.place() && other.place()->starts_with(*mount_dir + '/');
}

std::string ExportSpec::key() const {
    return fmt::format("{:016x}", stable_hash(text_bytes(disk + '\n' + place().value_or(""))));
}

ExportSpec ExportSpec::once_more(const std::string& wwid) const {
    ExportSpec again = *this;
    again.disk = wwid;
    again.mkfs.reset();
    again.overwrite = again.takes_over = false;
    return again;
}

ExportSpec ExportSpec::unpack(const tools::Parcel& parcel) {
    const Result<exports::BlockDriver> driver =
        exports::parse_block_driver(parcel.text("spec.block_driver"));
    return {.disk = parcel.text("spec.disk"),
            .block = parcel.flag("spec.block"),
            .file = parcel.find("spec.file"),
            .mount_dir = parcel.find("spec.mount"),
            .mkfs = parcel.find("spec.mkfs"),
            .mount_options = parcel.text("spec.mount_options"),
            .overwrite = parcel.flag("spec.overwrite"),
            .is_shared = parcel.flag("spec.shared"),
            .takes_over = parcel.flag("spec.take_over"),
            .block_driver = driver ? *driver : exports::BlockDriver::automatic};
}

void ExportSpec::pack(tools::Parcel& parcel) const {
    parcel.set("spec.disk", disk)
        .set_flag("spec.block", block)
        .set("spec.file", file)
        .set("spec.mount", mount_dir)
        .set("spec.mkfs", mkfs)
        .set("spec.mount_options", mount_options)
        .set_flag("spec.overwrite", overwrite)
        .set_flag("spec.shared", is_shared)
        .set_flag("spec.take_over", takes_over)
        .set("spec.block_driver", exports::name_of(block_driver));
}

}  // namespace twinpath::daemon
