#include "tools/export/nbd/server.hpp"

#include "tools/export/nbd/connection.hpp"
#include "tools/export/nbd/handshake.hpp"
#include "transport/io/address.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {

Result<void> check_nbd_socket_name(std::string_view name) {
    const std::string_view port = name.substr(name.rfind(':') + 1);
    const bool is_address =
        name.find('/') == std::string_view::npos && !name.empty() &&
        (port.find_first_not_of("0123456789") == std::string_view::npos || name == "localhost" ||
         name.starts_with('[') || IpAddress::parse(name));
    if (is_address || name.find("://") != std::string_view::npos) {
        return Error{Errc::invalid_argument,
                     quoted_text(name) +
                         " is a network address, but NBD has no authentication and is served "
                         "only on a Unix socket; give a path, such as ./disk.sock, and forward it "
                         "with ssh -L"};
    }
    return {};
}

Result<std::unique_ptr<NbdServer>> NbdServer::create(EventLoop& loop,
                                                     const std::string& socket_path,
                                                     const NbdLimits& limits) {
    assert(limits.max_connections > 0 && limits.max_handshakes > 0);
    std::unique_ptr<NbdServer> server(new NbdServer(loop, limits));
    TWINPATH_ASSIGN(server->pool_, nbd::PayloadMemory::create_pool(limits.pool_size));
    TWINPATH_ASSIGN(server->listener_,
                    tools::UnixListener::create(loop, socket_path,
                                                [self = server.get()](FileDescriptor client) {
                                                    self->greet(std::move(client));
                                                }));
    return server;
}

NbdServer::NbdServer(EventLoop& loop, const NbdLimits& limits) : loop_(loop), limits_(limits) {}

NbdServer::~NbdServer() {
    for (std::unique_ptr<nbd::Connection>& connection : connections_) {
        nbd::Connection::abandon(std::move(connection));
    }
}

void NbdServer::add_disk(ExportedDisk& disk, bool is_default, nbd::HasLun has_lun) {
    if (std::ranges::count(catalogue_.entries, &disk, &nbd::Catalogue::Entry::disk) == 0) {
        catalogue_.entries.push_back({&disk, std::move(has_lun)});
    }
    if (is_default) {
        catalogue_.default_disk = &disk;
    }
}

void NbdServer::greet(FileDescriptor client) {
    if (handshakes_.size() == limits_.max_handshakes) {
        handshakes_.pop_front();
    }
    const auto entry = handshakes_.emplace(handshakes_.end());
    *entry = std::make_unique<nbd::Handshake>(
        loop_, std::move(client), catalogue_, limits_.handshake_timeout,
        [this, entry](FileDescriptor socket, const nbd::Terms& terms) {
            handshakes_.erase(entry);
            if (terms.disk != nullptr && catalogue_.admits()) {
                serve(std::move(socket), terms);
            }
        });
}

void NbdServer::serve(FileDescriptor client, const nbd::Terms& terms) {
    const auto entry = connections_.emplace(connections_.end());
    auto connection =
        nbd::Connection::create(loop_, std::move(client), terms, pool_, [this, entry] {
            connections_.erase(entry);
            update_admission();
        });
    if (!connection) {
        log::warning("dropped an NBD client: {}", connection.error().message);
        connections_.erase(entry);
        return;
    }
    *entry = *std::move(connection);
    update_admission();
}

void NbdServer::update_admission() {
    catalogue_.has_room = connections_.size() < limits_.max_connections;
}

}  // namespace twinpath::exports
