#pragma once

#include <list>
#include <memory>
#include <string>

#include "tools/common/unix_socket.hpp"
#include "tools/export/exported_disk.hpp"
#include "tools/export/nbd/options.hpp"

namespace twinpath::exports {

namespace nbd {
class Connection;
class Handshake;
class PayloadArena;
}  // namespace nbd

struct NbdLimits {
    // Each has up to 128 requests and 32 MiB of data in flight. One whose client has left counts
    // until the disk has completed its requests.
    size_t max_connections = 64;
    // What they share, for data in flight beyond 1 MiB each.
    size_t pool_size = 64 * kMiB;
    // A further client displaces the one that has been negotiating longest.
    size_t max_handshakes = 64;
    Duration handshake_timeout = 10s;
};

// Refuses what is meant as HOST:PORT, a host, a port or a URI.
Result<void> check_nbd_socket_name(std::string_view name);

// Serves disks by the NBD protocol on a Unix socket. It may be destroyed at any time: requests
// that a disk still has keep their buffers.
class NbdServer : Pinned {
public:
    static Result<std::unique_ptr<NbdServer>> create(EventLoop& loop,
                                                     const std::string& socket_path,
                                                     const NbdLimits& limits = {});
    ~NbdServer();

    // Exports the disk by its WWID and its LUN, and the default disk also by the empty name. The
    // disk outlives the server.
    void add_disk(ExportedDisk& disk, bool is_default, nbd::HasLun has_lun = nullptr);

    size_t connection_count() const { return connections_.size(); }
    // Turns new clients away meanwhile.
    void set_detaching(bool is_detaching) { catalogue_.is_detaching = is_detaching; }

private:
    NbdServer(EventLoop& loop, const NbdLimits& limits);

    void greet(FileDescriptor client);
    void serve(FileDescriptor client, const nbd::Terms& terms);
    void update_admission();

    EventLoop& loop_;
    NbdLimits limits_;
    nbd::Catalogue catalogue_;
    std::shared_ptr<nbd::PayloadArena> pool_;
    std::list<std::unique_ptr<nbd::Handshake>> handshakes_;
    std::list<std::unique_ptr<nbd::Connection>> connections_;
    std::unique_ptr<tools::UnixListener> listener_;
};

}  // namespace twinpath::exports
