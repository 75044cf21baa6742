#include "tools/options/export_options.hpp"
#include "tools/stack/option_table.hpp"

namespace twinpath::cli {

Options export_spec_options() {
    const Options own{
        {"block", "", "make a block device of the chosen disk (needs root)"},
        {"block-driver", "NAME",
         "ublk, fuse (with a loop device), fuse2fs (only a mount), or auto (default): the first "
         "that works"},
        {"file", "PATH", "show the chosen disk as one regular file, through FUSE"},
        {"mount", "DIR", "mount the chosen disk (without root: ext4, through fuse2fs)"},
        {"mount-options", "LIST", "with --mount: options as for mount -o"},
        {"mkfs", "ext4|xfs", "with --mount: format the disk if it is blank"},
        {"overwrite", "", "with --mkfs: format the disk whatever it holds"},
        {"shared", "", "with --block, --file or --mount: let hosts that give --shared write too"},
        {"take-over", "",
         "with --block, --file or --mount: fence the host that has the disk, if it is gone"}};
    return stack::options_of(stack::OptionGroup::disk) + own;
}

}  // namespace twinpath::cli
