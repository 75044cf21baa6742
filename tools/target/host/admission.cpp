#include "tools/target/host/admission.hpp"

#include <fmt/core.h>
#include <pwd.h>

#include "hca_emu/link/host_interface.hpp"
#include "hca_emu/wire/ip_headers.hpp"
#include "tools/host/socket_table.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::target {
namespace {

Error denied(std::string message) {
    return {Errc::permission_denied, std::move(message)};
}

Result<bool> is_own_address(const IpAddress& address) {
    constexpr uint32_t kLoopbackNetwork = 127;
    if (address.is_v4() && address.v4() >> 24 == kLoopbackNetwork) {
        return true;
    }
    const Result<emu::HostInterface> interface = emu::HostInterface::find(address);
    if (!interface && interface.error().code != Errc::not_found) {
        return interface.error();
    }
    return static_cast<bool>(interface);
}

// The peer is the source of the login's packet, not what the login claims, and all answers go to
// its RoCE port. So whoever owns that socket gets the keys to the connection. A wildcard socket
// proves nothing: Soft-RoCE has one for all users.
Result<void> check_local_user(const std::set<uid_t>& users, const IpAddress& peer) {
    const std::vector<host::UdpSocket> sockets = host::sockets_in_udp_table(
        host::read_socket_tables({"udp", "udp6"}), {peer, emu::kRoceUdpPort});
    if (sockets.empty()) {
        return denied(
            "it is on this host, but /proc/net shows no socket of it; to admit every local user, "
            "add --allow-user any");
    }
    for (const auto& [owner, inode] : sockets) {
        if (owner != 0 && owner != geteuid() && !users.contains(owner)) {
            return denied(fmt::format(
                "it belongs to another user of this host; to admit it, add --allow-user {}",
                owner));
        }
    }
    return {};
}

Result<void> screen(const Admission& admission, host::Provider provider, const IpAddress& peer) {
    const Result<bool> is_local = is_own_address(peer);
    TWINPATH_TRY(is_local);
    if (!*is_local) {
        // The target has already held it against any list.
        if (admission.addresses.empty() && admission.initiators.empty()) {
            return denied("it is another host; to admit it, add --allow " + peer.to_string());
        }
        return {};
    }
    if (admission.admits_any_user) {
        return {};
    }
    if (provider != host::Provider::emulated) {
        return denied(
            "it is on this host, and a kernel device does not tell its user; to admit every local "
            "user, add --allow-user any");
    }
    return check_local_user(admission.users, peer);
}

}  // namespace

Result<void> Admission::allow(std::string_view entry) {
    if (lower_case(entry) == "any") {
        admits_any_host = true;
    } else if (const Result<IpAddress> address = IpAddress::parse(entry)) {
        if (address->is_unspecified()) {
            return Error{Errc::invalid_argument,
                         quoted_text(entry) + " is no host's address; write any to admit all"};
        }
        addresses.push_back(*address);
    } else if (const Result<srp::PortId> id = srp::PortId::parse(entry)) {
        initiators.push_back(*id);
    } else {
        return Error{Errc::invalid_argument,
                     quoted_text(entry) + " will not do; give an IP address, 32 hex digits or any"};
    }
    if (admits_any_host && !addresses.empty()) {
        return Error{Errc::invalid_argument,
                     "any and a list of addresses contradict each other; keep one"};
    }
    return {};
}

Result<void> Admission::allow_user(std::string_view entry) {
    if (lower_case(entry) == "any") {
        admits_any_user = true;
    } else if (const std::optional<uid_t> number = parse_digits<uid_t>(entry)) {
        users.insert(*number);
    } else if (const passwd* user = getpwnam(std::string(entry).c_str())) {
        users.insert(user->pw_uid);
    } else {
        return Error{Errc::invalid_argument,
                     quoted_text(entry) + " is no user of this host; give a name, a number or any"};
    }
    return {};
}

void Admission::apply(const host::HcaSetOptions& hcas, TargetOptions& options) const {
    options.allowed_addresses = addresses;
    options.allowed_initiators = initiators;
    // The shm link joins only the processes of one user.
    if (!admits_any_host && hcas.link != host::LinkKind::shm) {
        options.screen_peer = std::bind_front(screen, *this, hcas.provider);
    }
    // A list of the target's own, and the rule for local users, hold whatever a LUN says.
    if (addresses.empty() && initiators.empty()) {
        options.may_be_guest = [](const IpAddress& peer) {
            const Result<bool> is_local = is_own_address(peer);
            return is_local && !*is_local;
        };
    }
}

std::vector<std::string> Admission::shut_out_of(const HostList& list) const {
    std::vector<std::string> shut_out;
    const auto compare = [&](const auto& of_lun, const auto& of_target) {
        for (const auto& entry : of_lun) {
            if (!of_target.empty() && std::ranges::count(of_target, entry) == 0) {
                shut_out.push_back(entry.to_string());
            }
        }
    };
    compare(list.addresses(), addresses);
    compare(list.initiators(), initiators);
    return shut_out;
}

}  // namespace twinpath::target
