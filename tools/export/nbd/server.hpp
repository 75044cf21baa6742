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
    // Goes on with a predecessor's socket, and is paused at first.
    static Result<std::unique_ptr<NbdServer>> inherit(EventLoop& loop, FileDescriptor listener);
    ~NbdServer();

    // Exports the disk by its WWID and its LUN, and the default disk also by the empty name, and
    // first. The disk outlives the server.
    void add_disk(ExportedDisk& disk, bool is_default, nbd::HasLun has_lun = nullptr);

    // Disconnects its clients.
    void remove_disk(const ExportedDisk& disk);

    size_t connection_count() const { return connections_.size(); }
    bool has_client_of(const ExportedDisk& disk) const;
    // Turns new clients away meanwhile.
    void set_detaching(bool is_detaching) { catalogue_.is_detaching = is_detaching; }

    // For a hand-over. New clients wait, and the others are served to the end of a request.
    void set_pausing(bool is_pausing);
    bool has_paused() const;
    // Both are for a server that is pausing, and is destroyed next.
    FileDescriptor take_listener() { return std::move(paused_listener_); }
    std::vector<nbd::PausedClient> take_paused_clients();
    // Also for a client that a predecessor has paused.
    void serve(FileDescriptor client, const nbd::Terms& terms);

private:
    static Result<std::unique_ptr<NbdServer>> without_listener(EventLoop& loop,
                                                               const NbdLimits& limits);
    NbdServer(EventLoop& loop, const NbdLimits& limits);

    void greet(FileDescriptor client);
    void update_admission();

    EventLoop& loop_;
    NbdLimits limits_;
    nbd::Catalogue catalogue_;
    std::shared_ptr<nbd::PayloadArena> pool_;
    std::list<std::unique_ptr<nbd::Handshake>> handshakes_;
    std::list<std::unique_ptr<nbd::Connection>> connections_;
    std::unique_ptr<tools::UnixListener> listener_;
    FileDescriptor paused_listener_;
    bool is_pausing_ = false;
};

}  // namespace twinpath::exports
