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
    std::unique_ptr<NbdServer> server;
    TWINPATH_ASSIGN(server, without_listener(loop, limits));
    TWINPATH_ASSIGN(server->listener_,
                    tools::UnixListener::create(loop, socket_path,
                                                std::bind_front(&NbdServer::greet, server.get())));
    return server;
}

Result<std::unique_ptr<NbdServer>> NbdServer::inherit(EventLoop& loop, FileDescriptor listener) {
    std::unique_ptr<NbdServer> server;
    TWINPATH_ASSIGN(server, without_listener(loop, {}));
    server->paused_listener_ = std::move(listener);
    return server;
}

Result<std::unique_ptr<NbdServer>> NbdServer::without_listener(EventLoop& loop,
                                                               const NbdLimits& limits) {
    assert(limits.max_connections > 0 && limits.max_handshakes > 0);
    std::unique_ptr<NbdServer> server(new NbdServer(loop, limits));
    TWINPATH_ASSIGN(server->pool_, nbd::PayloadMemory::create_pool(limits.pool_size));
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
        std::ranges::stable_partition(catalogue_.entries,
                                      [&](const auto& entry) { return entry.disk == &disk; });
    }
}

void NbdServer::remove_disk(const ExportedDisk& disk) {
    std::erase_if(catalogue_.entries, [&](const auto& entry) { return entry.disk == &disk; });
    if (catalogue_.default_disk == &disk) {
        catalogue_.default_disk = nullptr;
    }
    for (std::unique_ptr<nbd::Connection>& connection : connections_) {
        if (connection->terms().disk == &disk) {
            nbd::Connection::abandon(std::move(connection));
        }
    }
    connections_.remove(nullptr);
    update_admission();
}

bool NbdServer::has_client_of(const ExportedDisk& disk) const {
    return std::ranges::any_of(
        connections_, [&](const auto& connection) { return connection->terms().disk == &disk; });
}

void NbdServer::set_pausing(bool is_pausing) {
    is_pausing_ = is_pausing;
    if (is_pausing && listener_) {
        paused_listener_ = std::exchange(listener_, nullptr)->release();
    } else if (!is_pausing && paused_listener_) {
        listener_ = tools::UnixListener::adopt(loop_, std::move(paused_listener_),
                                               std::bind_front(&NbdServer::greet, this));
    }
    for (const auto& connection : connections_) {
        connection->set_pausing(is_pausing);
    }
}

bool NbdServer::has_paused() const {
    return handshakes_.empty() && std::ranges::all_of(connections_, &nbd::Connection::has_paused);
}

std::vector<nbd::PausedClient> NbdServer::take_paused_clients() {
    std::vector<nbd::PausedClient> clients;
    connections_.remove_if([&](const std::unique_ptr<nbd::Connection>& connection) {
        if (connection->has_paused()) {
            clients.push_back(connection->paused_client());
        }
        return connection->has_paused();
    });
    return clients;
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
            const bool is_offered = std::ranges::count(catalogue_.entries, terms.disk,
                                                       &nbd::Catalogue::Entry::disk) > 0;
            if (is_offered && catalogue_.admits()) {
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
    (*entry)->set_pausing(is_pausing_);
    update_admission();
}

void NbdServer::update_admission() {
    catalogue_.has_room = connections_.size() < limits_.max_connections;
}

}  // namespace twinpath::exports
