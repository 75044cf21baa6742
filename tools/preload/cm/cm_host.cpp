#include "tools/preload/cm/cm_host.hpp"

#include <numeric>

namespace twinpath::preload {
namespace {

constexpr uint16_t kFirstFreePort = 32768;
constexpr uint16_t kFreePorts = 28232;

bool clash(const PortClaim& first, const PortClaim& second) {
    const IpAddress& one = first.local.address;
    const IpAddress& other = second.local.address;
    return first.space == second.space && first.local.port == second.local.port &&
           (one == other || one.is_unspecified() || other.is_unspecified()) &&
           !(first.is_shared && second.is_shared);
}

size_t common_bytes(const IpAddress& first, const IpAddress& second) {
    return std::ranges::mismatch(first.gid, second.gid).in1 - first.gid.begin();
}

Result<ibv_context**> list_devices(int* count) {
    Process* process = nullptr;
    TWINPATH_ASSIGN(process, Process::current());
    return process->call([&]() -> Result<ibv_context**> {
        const auto devices = CmHost::of(*process).devices([](const IpAddress&) { return true; });
        TWINPATH_TRY(devices);
        auto** list = new ibv_context* [devices->size() + 1] {};
        std::ranges::transform(*devices, list,
                               [](const CmDevice* device) { return &device->context->context; });
        *count = static_cast<int>(devices->size());
        return list;
    });
}

}  // namespace

CmHost& CmHost::of(Process& process) {
    static CmHost* host = nullptr;
    if (host == nullptr || &host->process_ != &process) {
        host = new CmHost(process);
    }
    return *host;
}

CmHost::CmHost(Process& process)
    : process_(process), devices_(hca_addresses().size()), random_(host::fresh_seed()) {}

Result<const CmDevice*> CmHost::device(size_t index) {
    CmDevice& device = devices_[index];
    if (device.context == nullptr) {
        TWINPATH_ASSIGN(device.context, Context::open(process_, index));
        device.context->keep_open();
    }
    if (device.default_domain == nullptr) {
        TWINPATH_ASSIGN(device.default_domain, ProtectionDomain::create(*device.context));
        device.domain_use = ProtectionDomain::of(device.default_domain).use();
    }
    return &device;
}

Result<std::vector<const CmDevice*>> CmHost::devices(
    const std::function<bool(const IpAddress&)>& is_wanted) {
    std::vector<const CmDevice*> opened;
    std::optional<Error> obstacle;
    for (size_t index = 0; index < devices_.size(); ++index) {
        if (!is_wanted(hca_addresses()[index])) {
            continue;
        }
        if (const Result<const CmDevice*> next = device(index)) {
            opened.push_back(*next);
        } else {
            obstacle = next.error();
        }
    }
    if (!opened.empty()) {
        return opened;
    }
    if (obstacle) {
        log::error("{}", obstacle->message);
    }
    return obstacle.value_or(
        Error{Errc::not_found, "no HCA has that address; give it to 'twinpath exec' as --address"});
}

Result<const CmDevice*> CmHost::device_with(const IpAddress& address) {
    const auto found = devices([&](const IpAddress& own) { return own == address; });
    TWINPATH_TRY(found);
    return found->front();
}

Result<const CmDevice*> CmHost::device_towards(const IpAddress& peer) {
    const std::span<const IpAddress> addresses = hca_addresses();
    std::vector<size_t> order(addresses.size());
    std::iota(order.begin(), order.end(), 0);
    // The peer's own address is best left to the process that is to serve it.
    std::ranges::stable_sort(order, std::greater(), [&](size_t index) {
        const bool is_peers = addresses[index] == peer && !process_.has_open(index);
        return is_peers ? 0 : common_bytes(addresses[index], peer) + 1;
    });
    Error obstacle{Errc::unreachable,
                   "no HCA has an address of the same family as " + peer.to_string()};
    for (const size_t index : order) {
        if (addresses[index].is_v4() != peer.is_v4()) {
            continue;
        }
        Result<const CmDevice*> candidate = device(index);
        const Result<verbs::Mtu> route =
            candidate ? (*candidate)->adapter().mtu_to(peer) : candidate.error();
        if (route) {
            return candidate;
        }
        obstacle = route.error();
    }
    log::error("{}", obstacle.message);
    return obstacle;
}

Result<void> CmHost::claim(PortClaim& claim) {
    if (claim.local.port == 0) {
        const uint64_t start = random_.below(kFreePorts);
        for (uint64_t step = 0; step < kFreePorts && (step == 0 || !check_is_free(claim)); ++step) {
            claim.local.port = static_cast<uint16_t>(kFirstFreePort + (start + step) % kFreePorts);
        }
    }
    TWINPATH_TRY(check_is_free(claim));
    claims_.push_back(claim);
    return {};
}

Result<void> CmHost::check_is_free(const PortClaim& claim) const {
    for (const PortClaim& other : claims_) {
        if (&other != &claim && clash(claim, other)) {
            return Error{Errc::in_use, "another ID is bound to " + other.local.to_string()};
        }
    }
    return {};
}

// Programs such as rping destroy a channel while another thread is on its way to wait on it.
void CmHost::retire(Channel& channel) {
    last_retired_ = channel.shared_from_this();
    channels_.erase(last_retired_);
}

extern "C" {

ibv_context** rdma_get_devices(int* num_devices) {
    int count = 0;
    ibv_context** list = as_pointer(list_devices(&count));
    if (num_devices != nullptr) {
        *num_devices = count;
    }
    return list;
}

void rdma_free_devices(ibv_context** list) {
    delete[] list;
}

}  // extern "C"
}  // namespace twinpath::preload
