#pragma once

#include "transport/io/bytes.hpp"

// VpdPage::twinpath_node, by which Twinpath's target says which process answers, and on which
// ports. After the page's four bytes of header come one NodeHeader and a NodePort for each port.
namespace twinpath::scsi {

struct NodeHeader {
    Be64 instance;  // random for each process, and never 0
};

struct NodePort {
    std::array<uint8_t, 16> gid{};  // as in IpAddress
    Be16 service_port;
};

static_assert(sizeof(NodeHeader) == 8 && sizeof(NodePort) == 18);

}  // namespace twinpath::scsi
