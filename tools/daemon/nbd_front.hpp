#pragma once

#include "tools/daemon/estate.hpp"
#include "tools/daemon/served_disk.hpp"
#include "tools/export/nbd/server.hpp"

namespace twinpath::daemon {

// The daemon's NBD socket, if it has one: which disks it offers, and how its clients pass to a
// successor.
class NbdFront : Pinned {
public:
    // A write from beneath would corrupt a mounted file system, so that is offered read-only.
    enum class Access { none, read_only, full };

    NbdFront(EventLoop& loop, const Options& options, Estate& estate);

    // Takes the socket and the clients out of the estate: they cannot be resumed a second time.
    Result<void> inherit();
    // Begins to take new clients. Does nothing the second time.
    Result<void> open();
    bool is_open() const { return is_open_; }
    void close();
    // Empty unless it is open.
    std::string uri() const;

    // Clients with other access to that disk are disconnected.
    void offer(ServedDisk& disk, Access access);
    void set_default(ServedDisk& disk);
    bool has_clients() const { return server_ && server_->connection_count() > 0; }
    bool has_client_of(const ServedDisk& disk) const;
    void set_detaching(bool is_detaching);

    void set_pausing(bool is_pausing);
    bool has_paused() const { return !server_ || server_->has_paused(); }
    // Leaves the socket and the clients that have paused in the estate, and closes.
    void bequeath();

private:
    void publish(ServedDisk& disk);
    void resume_clients_of(exports::ExportedDisk& disk);

    EventLoop& loop_;
    const Options& options_;
    Estate& estate_;
    std::vector<std::pair<ServedDisk*, Access>> offers_;
    ServedDisk* default_ = nullptr;
    bool is_open_ = false;
    std::unique_ptr<exports::NbdServer> server_;
    std::vector<tools::Parcel> waiting_clients_;  // for their disks
    Timer waiting_deadline_;
};

}  // namespace twinpath::daemon
