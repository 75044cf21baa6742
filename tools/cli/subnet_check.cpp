#include "tools/cli/subnet_check.hpp"

#include <fmt/core.h>

#include "hca_emu/link/host_interface.hpp"
#include "transport/io/text.hpp"

namespace twinpath::cli {

std::optional<monitor::Finding> check_shared_subnet(const IpAddress& local) {
    const Result<emu::HostInterface> interface = emu::HostInterface::find(local);
    if (!interface || !interface->shared_subnet || !local.is_v4()) {
        return std::nullopt;
    }
    std::string settings;
    if (const unsigned ignore = interface->ipv4_setting("arp_ignore"); ignore != 1 && ignore != 2) {
        settings += " net.ipv4.conf.all.arp_ignore=1";
    }
    if (interface->ipv4_setting("arp_announce") != 2) {
        settings += " net.ipv4.conf.all.arp_announce=2";
    }
    if (interface->shared_subnet->is_filtered) {
        settings += " net.ipv4.conf.all.rp_filter=2";
    }
    const std::string check = "subnet of " + local.to_string();
    const std::string sharing = fmt::format("{} shares it with {}", printable(interface->name),
                                            printable(interface->shared_subnet->other_interface));
    if (settings.empty()) {
        return monitor::Finding{check, monitor::Health::ok,
                                sharing + ", and this host's settings keep their traffic apart",
                                "if the target has two interfaces in it too, give it arp_ignore=1, "
                                "arp_announce=2 and rp_filter=2"};
    }
    return monitor::Finding{check, monitor::Health::warning,
                            sharing + ", so both paths may depend on one cable",
                            "run 'sysctl -w" + settings + "', or give each a subnet of its own"};
}

}  // namespace twinpath::cli
