#include "tools/preload/adapter.hpp"

#include <filesystem>

#include "hca_emu/link/roce_link.hpp"
#include "hca_emu/wire/ip_headers.hpp"
#include "transport/io/units.hpp"

namespace twinpath::preload {
namespace {

// A link keeps its socket to itself.
int descriptor_bound_to(const Endpoint& local) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry("/proc/self/fd", error);
         !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
        const auto fd = static_cast<int>(
            parse_digits<uint32_t>(entry->path().filename().string()).value_or(-1));
        SocketAddress name;
        if (getsockname(fd, name.get(), &name.length) == 0 && name.storage.ss_family != AF_UNIX &&
            Endpoint::from_socket_address(name.get()) == local) {
            return fd;
        }
    }
    return -1;
}

}  // namespace

Result<std::shared_ptr<Adapter>> Adapter::open(EventLoop& loop, size_t index,
                                               const IpAddress& address) {
    std::shared_ptr<Adapter> adapter(new Adapter(loop));
    TWINPATH_ASSIGN(adapter->supervisor_, SupervisorLink::connect(loop, address));
    SupervisorLink& supervisor = *adapter->supervisor_;
    const host::lending::Welcome& welcome = supervisor.welcome();
    if (welcome.capture_file) {
        TWINPATH_ASSIGN(adapter->capture_, emu::CaptureFile::join(*welcome.capture_file));
    }
    const Endpoint port{address, emu::kRoceUdpPort};
    auto wire = host::take_udp_port(host::Phase::starting, port, [&] {
        return emu::open_roce_link(
            loop, {.address = address, .capture = adapter->capture_, .dscp = welcome.dscp});
    });
    TWINPATH_TRY(wire);
    adapter->udp_socket_ = descriptor_bound_to(port);

    auto link = std::make_unique<emu::FaultyLink>(loop, *std::move(wire), welcome.seed);
    emu::HcaOptions options{.seed = host::fresh_seed()};
    if (welcome.wants_activity) {
        options.on_work_done = std::bind_front(&SupervisorLink::note, &supervisor);
    }
    host::HcaSet::Hca& hca = adapter->hca_;
    hca = {.name = host::HcaSet::name_of(index), .address = address, .link = link.get()};
    hca.device = emu::create_hca(loop, std::move(link), options);
    hca.pci_id = host::read_pci_id(*hca.device);
    supervisor.serve(hca);
    return adapter;
}

Adapter::~Adapter() {
    if (hca_.device) {
        supervisor_->send_status();
    }
}

Result<verbs::Mtu> Adapter::mtu_to(const IpAddress& peer) const {
    if (peer.is_unspecified() || peer.is_v4() != address().is_v4()) {
        return Error{Errc::unreachable,
                     fmt::format("{} cannot reach {}; use IPv4 at both ends, or IPv6",
                                 address().to_string(), peer.to_string())};
    }
    const Result<verbs::Mtu> mtu = hca_.link->route_mtu(peer);
    return mtu ? mtu : Error{Errc::unreachable, mtu.error().message};
}

void Adapter::say_goodbye() {
    connections().abandon_all();
    loop_.run_once();
    if (capture_) {
        capture_->flush();
    }
    supervisor_->send_status();
}

void Adapter::let_go_in_child() const {
    close(udp_socket_);
    close(supervisor_->descriptor());
}

}  // namespace twinpath::preload
