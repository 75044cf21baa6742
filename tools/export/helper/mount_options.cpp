#include "tools/export/helper/mount_options.hpp"

#include <libmount.h>

#include <cstdlib>
#include <memory>

#include "transport/io/text.hpp"

namespace twinpath::exports {

Result<MountOptions> MountOptions::parse(const std::string& list) {
    // Else whoever can write to the LUN could become root here.
    MountOptions options{.flags = MS_NOSUID | MS_NODEV};
    char* rest = nullptr;
    const bool is_list = mnt_optstr_get_flags(list.c_str(), &options.flags,
                                              mnt_get_builtin_optmap(MNT_LINUX_MAP)) == 0 &&
                         mnt_split_optstr(list.c_str(), nullptr, nullptr, &rest, 0, 0) == 0;
    const std::unique_ptr<char, decltype(&std::free)> owned(rest, std::free);
    if (!is_list || (options.flags & (MS_BIND | MS_MOVE | MS_REMOUNT | MS_PROPAGATION)) != 0) {
        return Error{Errc::invalid_argument,
                     quoted_text(list) +
                         " are not options for a new mount; give a list such as noatime,discard"};
    }
    options.for_file_system = rest != nullptr ? rest : "";
    return options;
}

}  // namespace twinpath::exports
