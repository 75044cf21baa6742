#include "tools/preload/cm/listener.hpp"

#include "tools/preload/cm/identifier.hpp"

namespace twinpath::preload {

Listener::Listener(Identifier& id, const CmDevice& device)
    : id_(id),
      device_(device),
      manager_(device.adapter().connections()),
      port_(id.place().local().port) {
    if (id.ps == RDMA_PS_TCP) {
        manager_.add_listener(port_, std::bind_front(&Listener::on_request, this));
    } else {
        manager_.datagram_directory().add_listener(port_,
                                                   std::bind_front(&Listener::on_inquiry, this));
    }
}

Listener::~Listener() {
    if (id_.ps == RDMA_PS_TCP) {
        manager_.remove_listener(port_);
    } else {
        manager_.datagram_directory().remove_listener(port_);
    }
}

Identifier* Listener::make_id_for(const IpAddress& peer, const emu::cm::IpHeader& header) {
    const Result<Identifier*> made = Identifier::create(
        id_.process(), id_.is_synchronous() ? nullptr : id_.channel, id_.context, id_.ps);
    if (!made) {
        log::error("cannot take a request from {}: {}", peer.to_string(), made.error().message);
        return nullptr;
    }
    (*made)->place().take_request(device_, port_, {peer, header.source_port.get()});
    return *made;
}

void Listener::on_request(uint32_t exchange, const IpAddress& peer,
                          const emu::cm::Request& request) {
    if (Identifier* made = make_id_for(peer, request.ip)) {
        made->place().set_path(*request.mtu());
        made->begin(hold_connection(*made, id_, exchange, request));
    } else {
        manager_.find(exchange)->abandon();
    }
}

void Listener::on_inquiry(const emu::cm::DatagramDirectory::Inquiry& inquiry,
                          const emu::cm::LookupRequest& request) {
    if (Identifier* made = make_id_for(inquiry.first, request.ip)) {
        made->begin(hold_lookup(*made, id_, inquiry, request));
    } else {
        manager_.datagram_directory().answer(inquiry, {.status = emu::cm::LookupStatus::rejected});
    }
}

}  // namespace twinpath::preload
