#include "tools/target/host_list.hpp"

#include "transport/io/text.hpp"

namespace twinpath::target {

Result<void> HostList::add(std::string_view entry) {
    if (const Result<IpAddress> address = IpAddress::parse(entry);
        address && !address->is_unspecified()) {
        addresses_.insert(*address);
    } else if (const Result<srp::PortId> id = srp::PortId::parse(entry)) {
        initiators_.insert(*id);
    } else {
        return Error{Errc::invalid_argument,
                     quoted_text(entry) +
                         " names no host; give one IP address or 32 hex digits to each allow, or "
                         "leave it out for all whom the target admits"};
    }
    return {};
}

std::vector<std::string> HostList::entries() const {
    std::vector<std::string> all;
    all.reserve(addresses_.size() + initiators_.size());
    for (const IpAddress& address : addresses_) {
        all.push_back(address.to_string());
    }
    for (const srp::PortId& id : initiators_) {
        all.push_back(id.to_string());
    }
    return all;
}

}  // namespace twinpath::target
