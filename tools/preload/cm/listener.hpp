#pragma once

#include "tools/preload/cm/cm_host.hpp"

namespace twinpath::preload {

class Identifier;

// Listens on one HCA for an ID, and makes a new ID for each request.
class Listener : Pinned {
public:
    Listener(Identifier& id, const CmDevice& device);
    ~Listener();

private:
    // Null if the process has no descriptor left.
    Identifier* make_id_for(const IpAddress& peer, const emu::cm::IpHeader& header);
    void on_request(uint32_t exchange, const IpAddress& peer, const emu::cm::Request& request);
    void on_inquiry(const emu::cm::DatagramDirectory::Inquiry& inquiry,
                    const emu::cm::LookupRequest& request);

    Identifier& id_;
    const CmDevice& device_;
    emu::cm::ConnectionManager& manager_;
    uint16_t port_;
};

}  // namespace twinpath::preload
