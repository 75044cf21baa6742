#include "tools/export/block/options.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>

#include "tools/export/block/mount_table.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::exports {
namespace {

constexpr std::array<std::string_view, 4> kDriverNames{"auto", "ublk", "fuse", "fuse2fs"};

bool has_been_removed(const FileDescriptor& directory) {
    struct stat status{};
    return fstat(directory.get(), &status) == 0 && status.st_nlink == 0;
}

}  // namespace

Result<BlockDriver> parse_block_driver(std::string_view name) {
    return parse_choice<BlockDriver>(name, kDriverNames, "a block driver");
}

std::string name_of(BlockDriver driver) {
    return std::string(kDriverNames.at(to_underlying(driver)));
}

KernelDiskOptions KernelDiskOptions::unpack(const tools::Parcel& parcel) {
    const Result<BlockDriver> driver = parse_block_driver(parcel.text("driver"));
    return {.runtime_dir = parcel.text("runtime_dir"),
            .mount_dir = parcel.find("mount_dir"),
            .mkfs = parcel.find("mkfs"),
            .overwrite = parcel.flag("overwrite"),
            .mount_options = parcel.text("mount_options"),
            .file = parcel.find("file"),
            .driver = driver ? *driver : BlockDriver::automatic,
            .link_dir = parcel.find("link_dir"),
            .needed_paths = parcel.list("needed_paths"),
            .needs_device = parcel.flag("needs_device"),
            .waits_for_successor = parcel.flag("waits_for_successor"),
            .disk_name = parcel.text("disk_name"),
            .vendor = parcel.text("vendor"),
            .product = parcel.text("product"),
            .wwid = parcel.text("wwid"),
            .geometry = {.size = parcel.number("size"),
                         .block_size = static_cast<uint32_t>(parcel.number("block_size")),
                         .read_only = parcel.flag("read_only"),
                         .can_trim = parcel.flag("can_trim")}};
}

void KernelDiskOptions::pack(tools::Parcel& parcel) const {
    parcel.set("runtime_dir", runtime_dir)
        .set("mount_dir", mount_dir)
        .set("mkfs", mkfs)
        .set_flag("overwrite", overwrite)
        .set("mount_options", mount_options)
        .set("file", file)
        .set("driver", name_of(driver))
        .set("link_dir", link_dir)
        .set_list("needed_paths", needed_paths)
        .set_flag("needs_device", needs_device)
        .set_flag("waits_for_successor", waits_for_successor)
        .set("disk_name", disk_name)
        .set("vendor", vendor)
        .set("product", product)
        .set("wwid", wwid)
        .set_number("size", geometry.size)
        .set_number("block_size", geometry.block_size)
        .set_flag("read_only", geometry.read_only)
        .set_flag("can_trim", geometry.can_trim);
}

Result<FileDescriptor> lock_runtime_dir(KernelDiskOptions& options) {
    const std::string path = options.runtime_dir;
    for (;;) {
        mkdir(path.c_str(), S_IRWXU);
        FileDescriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        if (!directory || flock(directory.get(), LOCK_EX | LOCK_NB) < 0) {
            break;
        }
        if (!has_been_removed(directory)) {
            TWINPATH_ASSIGN(options.runtime_dir, path_of(directory));
            return directory;
        }
    }
    const int cause = errno;
    if (cause == EWOULDBLOCK) {
        return Error{Errc::in_use, "another process already serves this export, from " +
                                       quoted_text(path) + "; stop it first"};
    }
    return system_error(cause, "cannot use " + quoted_text(path) + " as the runtime directory",
                        "check the directory above it");
}

// A keeper may hold the descriptor a moment longer.
void release_runtime_dir(const KernelDiskOptions& options, const FileDescriptor& lock) {
    rmdir(options.runtime_dir.c_str());
    flock(lock.get(), LOCK_UN);
}

std::string backing_file_path(const KernelDiskOptions& options) {
    return options.runtime_dir + "/disk";
}

}  // namespace twinpath::exports
