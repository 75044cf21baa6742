// libfabric finds the addresses of HCAs through getifaddrs(), and passes over loopback. So for it
// alone, each HCA on loopback is also an interface.
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>

#include "tools/preload/process.hpp"

namespace twinpath::preload {
namespace {

constexpr uint32_t kLoopbackNetwork = 127;

struct InventedInterface : ifaddrs {
    std::string name;
    SocketAddress address;
    SocketAddress mask;
};

bool is_on_loopback(const IpAddress& address) {
    return address.is_v4() ? address.v4() >> 24 == kLoopbackNetwork : is_localhost(address);
}

// They are never freed: freeifaddrs() frees one block, and does not follow the list.
ifaddrs* invent_interfaces() {
    ifaddrs* first = nullptr;
    for (size_t index = hca_addresses().size(); index-- > 0;) {
        const IpAddress& address = hca_addresses()[index];
        if (!is_on_loopback(address)) {
            continue;
        }
        IpAddress mask = address;
        std::ranges::fill(std::span(mask.gid).last(address.is_v4() ? 4 : 16), UINT8_MAX);
        auto* made = new InventedInterface{{.ifa_next = first, .ifa_flags = IFF_UP | IFF_RUNNING},
                                           host::HcaSet::name_of(index),
                                           Endpoint{address}.to_socket_address(),
                                           Endpoint{mask}.to_socket_address()};
        made->ifa_name = made->name.data();
        made->ifa_addr = made->address.get();
        made->ifa_netmask = made->mask.get();
        first = made;
    }
    return first;
}

bool is_in_libfabric(const void* code) {
    Dl_info place{};
    return dladdr(code, &place) != 0 &&
           std::string_view(place.dli_fname).find("libfabric") != std::string_view::npos;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out
extern "C" int getifaddrs(ifaddrs** ifap) noexcept {
    static const auto real =
        reinterpret_cast<decltype(&::getifaddrs)>(dlsym(RTLD_NEXT, "getifaddrs"));
    const int result = real(ifap);
    if (result == 0 && *ifap != nullptr && is_in_libfabric(__builtin_return_address(0))) {
        static ifaddrs* const invented = invent_interfaces();
        ifaddrs* last = *ifap;
        while (last->ifa_next != nullptr) {
            last = last->ifa_next;
        }
        last->ifa_next = invented;
    }
    return result;
}

}  // namespace twinpath::preload
